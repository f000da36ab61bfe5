import base64
import json
import os
from urllib.parse import parse_qs

import pytest

from pinwheel.errors import InputError, RegistryError
from pinwheel.oci import credentials, names
from pinwheel.oci.repository import MANIFEST, Manifest, descriptor, digest_of
from support.files import write
from unit.oci.mock_registry import mock

BASIC = base64.b64encode(b"me:hunter2").decode()
BLOB = digest_of(b"bytes")


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda **config: write(tmp_path, {"config.json": json.dumps(config)})


def challenge(realm):
    value = f'Bearer realm="{realm}",service="mock",scope="repository:app:pull,push"'
    return 401, {"WWW-Authenticate": value}, b""


def guarded(answer):
    def check(request):
        is_known = request.authorization == f"Basic {BASIC}"
        return answer(request) if is_known else (401, {"WWW-Authenticate": "Basic"}, b"")

    return check


@pytest.mark.parametrize(
    ("entry", "login", "form"),
    [
        ({}, "", {}),
        ({"auth": BASIC}, f"Basic {BASIC}", {}),
        ({"identitytoken": "again"}, "", {"refresh_token": ["again"]}),
    ],
)
def test_a_token_is_fetched_once_and_the_login_goes_only_to_its_realm(
    configure, entry, login, form
):
    def answer(request):
        if request.authorization == "Bearer granted":
            return 200, {}, b"bytes"
        return challenge(f"{realm.url}/token?tenant=a")

    with mock(lambda _: (200, {}, {"access_token": "granted"})) as realm, mock(answer) as registry:
        configure(auths={registry.host: entry})
        repository = registry.repository()
        assert repository.read_blob(BLOB) == repository.read_blob(BLOB) == b"bytes"
    (asked,) = realm.requests
    fields = {**asked.query, **parse_qs(asked.body.decode())}
    wanted = {"tenant": ["a"], "service": ["mock"], "scope": ["repository:app:pull,push"], **form}
    assert {name: fields.get(name) for name in wanted} == wanted
    assert asked.authorization == login
    assert [r.authorization for r in registry.requests] == ["", "Bearer granted", "Bearer granted"]


@pytest.mark.parametrize("reply", [(401, {}, b""), (200, {}, []), (200, {}, b"<html>")])
def test_a_realm_that_gives_no_token_is_one_error(reply):
    with (
        mock(lambda _: reply) as realm,
        mock(lambda _: challenge(realm.url)) as registry,
        pytest.raises(RegistryError, match=r"(?s)no token.*docker login"),
    ):
        registry.repository().ping()


def test_a_credential_helper_is_asked_for_this_registry(configure, tmp_path, monkeypatch):
    script = """
        #!/bin/sh
        [ "$1 $(cat)" = "get one.test" ] && echo '{"Username": "me", "Secret": "hunter2"}' && exit
        echo credentials not found in native keychain && exit 1
    """
    write(tmp_path, {"docker-credential-mock": script})
    (tmp_path / "docker-credential-mock").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    configure(credsStore="absent", credHelpers={"one.test": "mock", "two.test": "mock"})
    assert credentials.login("one.test") == ("me", "hunter2")
    assert credentials.login("two.test") is None
    with pytest.raises(InputError, match="docker-credential-absent is not on the PATH"):
        credentials.login("three.test")


def test_a_damaged_login_is_not_quoted(configure):
    configure(auths={"one.test": {"auth": "hunter2"}})
    with pytest.raises(InputError, match="cannot read the login") as error:
        credentials.login("one.test")
    assert "hunter2" not in str(error.value)


def test_a_redirect_to_another_host_keeps_the_method_and_gets_no_login(configure):
    with (
        mock(lambda _: (200, {}, b"bytes")) as storage,
        mock(guarded(lambda _: (307, {"Location": f"{storage.url}/blob"}, b""))) as registry,
    ):
        configure(auths={registry.host: {"auth": BASIC}})
        assert registry.repository().read_blob(BLOB) == b"bytes"
        assert registry.repository().has_blob(BLOB)
    assert [(r.method, r.authorization) for r in storage.requests] == [("GET", ""), ("HEAD", "")]


def test_another_host_cannot_ask_for_the_login(configure):
    with (
        mock(lambda _: challenge(f"{storage.url}/token")) as storage,
        mock(lambda _: (307, {"Location": f"{storage.url}/blob"}, b"")) as registry,
    ):
        configure(auths={registry.host: {"auth": BASIC}})
        with pytest.raises(RegistryError, match="401"):
            registry.repository().read_blob(BLOB)
    assert [(r.path, r.authorization) for r in storage.requests] == [("/blob", "")]


def test_a_redirect_within_the_registry_keeps_the_login(configure):
    def answer(request):
        return (200, {}, b"bytes") if request.path == "/new" else (307, {"Location": "/new"}, b"")

    with mock(guarded(answer)) as registry:
        configure(auths={registry.host: {"auth": BASIC}})
        assert registry.repository().read_blob(BLOB) == b"bytes"


@pytest.mark.parametrize("link", ["/v2/app/tags/list?last=b", "?last=b"])
def test_tags_are_read_from_every_page(link):
    def answer(request):
        if request.query == {"last": ["b"]} and request.path == "/v2/app/tags/list":
            return 200, {}, {"tags": ["c"]}
        return 200, {"Link": f'<{link}>; rel="next"'}, {"tags": ["a", "b"]}

    with mock(answer) as registry:
        assert registry.repository().tags() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ((404, {}, b""), "lost a page"),
        ((200, {}, b"<html>"), "not JSON"),
        ((200, {"Link": '<?last=a>; rel="next"'}, {}), "circle"),
    ],
)
def test_part_of_a_list_is_never_taken_for_all_of_it(second, cause):
    first = 200, {"Link": '<?last=a>; rel="next"'}, {"tags": ["a"]}
    with (
        mock(lambda request: second if "last" in request.query else first) as registry,
        pytest.raises(RegistryError, match=cause),
    ):
        registry.repository().tags()


def test_a_passing_failure_is_retried():
    replies = iter([(503, {}, b""), (200, {}, b"bytes")])
    with mock(lambda _: next(replies)) as registry:
        assert registry.repository().read_blob(BLOB) == b"bytes"


@pytest.mark.parametrize(("reference", "data"), [(BLOB, b"{}"), ("v1", b"[]"), ("v1", b"\xff")])
def test_a_damaged_manifest_counts_as_missing(reference, data):
    with mock(lambda _: (200, {}, data)) as registry:
        assert registry.repository().manifest(reference) is None


def test_a_manifest_that_was_cut_off_does_not_count_as_missing():
    with (
        mock(lambda _: (200, {"Content-Length": 100}, b'{"sche')) as registry,
        pytest.raises(RegistryError, match="cut off"),
    ):
        registry.repository().manifest("v1")


def test_a_blob_that_is_too_short_is_not_copied():
    manifest = Manifest.of(MANIFEST, layers=[descriptor("text/plain", b"bytes")])

    def answer(request):
        return (404, {}, b"") if request.method == "HEAD" else (202, {"Location": "/up"}, b"")

    with (
        mock(lambda _: (200, {}, b"by")) as source,
        mock(answer) as target,
        pytest.raises(RegistryError, match=f"{source.host} failed: it has lost"),
    ):
        target.repository().copy_blobs(source.repository(), manifest)


@pytest.mark.parametrize(
    ("text", "repository", "reference"),
    [
        ("debian", "docker.io/library/debian", "latest"),
        ("rocm/dev:7.0", "docker.io/rocm/dev", "7.0"),
        (f"host:5000/a/b:v1@{BLOB}", "host:5000/a/b", BLOB),
    ],
)
def test_names(text, repository, reference):
    name = names.parse(text)
    assert (name.repository, name.reference) == (repository, reference)


@pytest.mark.parametrize("text", ["", "Upper", BLOB, "a b", "one.test/a/../b", "a//b", "a/"])
def test_what_names_no_image(text):
    with pytest.raises(InputError, match="cannot name an image"):
        names.parse(text)


def test_a_write_that_is_redirected_to_a_page_has_not_succeeded():
    def answer(request):
        return (302, {"Location": "/sign-in"}, b"") if request.method == "PUT" else (200, {}, b"")

    with mock(answer) as registry, pytest.raises(RegistryError, match="302"):
        registry.repository().put_manifest(Manifest.of(MANIFEST), "v1")
