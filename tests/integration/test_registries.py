"""What real registries do, played by a proxy before Debian's: with TLS, a private authority and tokens."""

import hashlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from pinwheel.errors import ImmutableTagError, RegistryBusyError, RegistryDeniedError, RegistryError
from pinwheel.locks.pins_and_bases import lock_bases
from pinwheel.oci import blob_transfers, names
from pinwheel.oci.access import Access, DaemonSettings
from pinwheel.oci.repository import INDEX, MANIFEST, Manifest, Repository, descriptor
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.provenance.attachments import attach, attached
from support.crane import crane
from support.files import write
from support.proxy import Answer, Authority, Cut, proxy_for
from support.registry import Registry
from support.slow import full
from unit.oci.mock_registry import push_image

MIB = 1 << 20
LAYER = random.Random(0).randbytes(5 * MIB + 17)
ACCESS = Access(retry_timeout=20)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def start(authority, tmp_path, monkeypatch):
    """Starts an empty registry behind a proxy, which Docker's settings trust and have a login for."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(blob_transfers, "CHUNK", MIB)
    numbers = itertools.count()

    def start(tls=True, asks_client=False, **options):
        registry = stack.enter_context(Registry(tmp_path / f"registry-{next(numbers)}"))
        context = authority.server(asks_client) if tls else None
        proxy = stack.enter_context(proxy_for(registry, context, **options))
        proxy.log_in(tmp_path)
        proxy.certificates = tmp_path / "certs.d" / proxy.host
        if tls:
            write(proxy.certificates, {"ca.crt": authority.file.read_text()})
        return proxy

    with ExitStack() as stack:
        yield start


@pytest.fixture
def proxy(start):
    return start()


def at(proxy, path="app", access=ACCESS, writes=False):
    return Repository(names.parse(f"{proxy.host}/{path}"), access, writes)


def on(method, part, *actions):
    """Behaves so for the next requests that match, one action each."""
    left = iter(actions)
    return lambda request: (
        next(left, None) if request.method == method and part in request.path else None
    )


def copy(source, target, image):
    at(target, writes=True).copy_blobs(at(source), image)
    assert target.registry.repository("app").read_blob(image.blobs[1]["digest"]) == LAYER


@pytest.fixture
def two(start):
    source, target = start(), start()
    return source, target, push_image(source.registry.repository("app"), layer=LAYER)


def test_retry_after_is_obeyed(proxy):
    image, times = push_image(proxy.registry.repository("app")), []
    busy = on("GET", "/manifests/", Answer(429, {"Retry-After": "1"}))
    proxy.behave = lambda request: (
        ("/v2/" in request.path and times.append(time.monotonic())) or busy(request)
    )
    assert at(proxy).manifest("v1") == image
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_a_wait_beyond_our_patience_is_not_begun(proxy):
    proxy.behave = on("HEAD", "", *[Answer(429, {"Retry-After": "21600"})] * 9)
    with pytest.raises(RegistryBusyError, match=r"(?s)429.*registry-patience"):
        at(proxy).ping()
    assert proxy.count("HEAD") == 1


def test_only_one_job_of_a_run_waits_for_a_registry_and_later_ones_try_it_again(proxy, tmp_path):
    def tries(run):
        proxy.requests.clear()
        with pytest.raises(RegistryBusyError):
            at(proxy, access=Access(0.4, outages=tmp_path, run=run)).ping()
        return proxy.count("HEAD")

    proxy.behave = down = lambda request: Answer(503) if request.method == "HEAD" else None
    assert [tries("one") > 1, tries("one") > 1, tries("two") > 1] == [True, False, True]
    proxy.behave = lambda request: None
    at(proxy, access=Access(0.4, outages=tmp_path, run="two")).ping()
    proxy.behave = down
    assert tries("two") > 1


def test_a_busy_token_service_is_waited_for(proxy):
    image = push_image(proxy.registry.repository("app"))
    proxy.behave = on("GET", "/token", Answer(503), Answer(429))
    assert at(proxy).manifest("v1") == image


def test_a_token_that_expires_in_mid_upload_is_renewed(two):
    source, target, image = two
    target.behave = lambda request: target.tokens.clear() if request.method == "PATCH" else None
    copy(source, target, image)
    assert target.count("PATCH") == 6


def test_locking_a_base_costs_no_get(proxy):
    image, name = push_image(proxy.registry.repository("app")), f"{proxy.host}/app:v1"
    assert lock_bases(SimpleNamespace(access=ACCESS), [name], "Dockerfile") == {name: image.digest}
    assert [request.method for request in proxy.requests] == ["HEAD"]


def test_layers_are_copied_side_by_side(two):
    source, target, image = two
    both = threading.Barrier(2, timeout=30)
    target.behave = lambda request: request.method == "POST" and both.wait() and None
    copy(source, target, image)
    assert not both.broken


def test_an_upload_that_is_cut_goes_on_from_its_last_part(two):
    source, target, image = two
    cut = Cut(1000, is_buffered=True)
    target.behave = on("PATCH", "", None, cut, None, cut, cut)
    copy(source, target, image)
    assert (target.count("POST"), target.count("PATCH")) == (2, 6 + 3)


def test_an_upload_that_the_registry_drops_starts_again(two):
    """Debian's registry cancels an upload of which it got part of a request."""
    source, target, image = two
    target.behave = on("PATCH", "", None, Cut(1000), None, None, Cut(70000))
    copy(source, target, image)


def test_a_download_that_is_cut_goes_on_where_it_was(two):
    source, target, image = two
    source.behave = on("GET", image.blobs[1]["digest"], *[Cut(MIB + 5)] * 3)
    copy(source, target, image)
    assert (source.count("GET", image.blobs[1]["digest"]), target.count("PATCH")) == (4, 6)


@pytest.mark.parametrize("status", [405, 416])
def test_a_registry_that_takes_no_parts_gets_the_layer_whole(two, status):
    source, target, image = two
    target.behave = on("PATCH", "", *[Answer(status)] * 9)
    copy(source, target, image)
    assert max(request.size for request in target.requests) == len(LAYER)


def test_a_commit_whose_answer_is_lost_sends_nothing_again(two):
    source, target, image = two
    target.behave = on("PUT", image.blobs[1]["digest"][7:], Cut(0, loses_answer=True))
    copy(source, target, image)
    assert target.count("PATCH") == 6


def test_a_bases_layer_is_mounted_and_no_registry_hears_of_anothers_repository(start):
    source, target = start(), start()
    image = push_image(source.registry.repository("secret/store"), layer=LAYER)
    push_image(target.registry.repository("base"), layer=LAYER, config=b"{}")
    bases = [at(source, "secret/base"), at(target, "other"), at(target, "base")]
    at(target, writes=True).copy_blobs(at(source, "secret/store"), image, bases)
    assert target.registry.repository("app").is_whole(image)
    assert source.count("GET", image.blobs[1]["digest"]) == 0
    assert "repository:base:pull" in target.scopes
    assert "secret" not in str([target.scopes, target.requests])


@full
def test_a_layer_of_2_gb_is_copied_through_three_cuts(start, tmp_path):
    source, target, hasher = start(), start(), hashlib.sha256()
    with (tmp_path / "layer").open("wb") as file:
        for number in range(2000):
            hasher.update(block := number.to_bytes(8, "big") + LAYER[: 10**6 - 8])
            file.write(block)
    digest = f"sha256:{hasher.hexdigest()}"
    layer = {
        "mediaType": "application/vnd.oci.image.layer.v1.tar",
        "digest": digest,
        "size": 2 * 10**9,
    }
    repository = source.registry.repository("app")
    repository.put_blob(
        config := descriptor("application/vnd.oci.image.config.v1+json", b"{}"), b"{}"
    )
    with (tmp_path / "layer").open("rb") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(blob_transfers, "CHUNK", 1 << 40)
        repository.put_blob(layer, file)
    repository.put_manifest(Manifest.of(MANIFEST, config=config, layers=[layer]), "v1")
    source.behave = on("GET", digest, None, Cut(300 * MIB))
    target.behave = on("PATCH", "", Cut(50 * MIB), *[None] * 9, Cut(50 * MIB, is_buffered=True))
    script = f"""if True:
        from pinwheel.oci import names, repository
        source, target = (repository.Repository(names.parse(host + "/app")) for host in {(source.host, target.host)})
        target.copy_blobs(source, source.manifest("v1"))
        print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """
    env, started = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}, time.monotonic()
    peak = int(subprocess.check_output([sys.executable, "-c", script], env=env)) / 1000
    sent = sum(request.size for request in target.requests) / 1e9
    print(
        f"\n{time.monotonic() - started:.0f} s, {peak:.0f} MB at the peak, at most {sent:.2f} GB sent"
    )
    assert (
        subprocess.run(["cmp", tmp_path / "layer", target.registry.blob_file(digest)]).returncode
        == 0
    )
    assert peak < 120 and target.count("PATCH") == 15 + 2
    shutil.rmtree(tmp_path)


def test_a_repository_that_only_a_push_token_creates(proxy):
    """Quay."""
    is_made = lambda: "repository:app:pull,push" in proxy.scopes  # noqa: E731
    proxy.behave = lambda request: Answer(401) if request.repository and not is_made() else None
    with pytest.raises(RegistryDeniedError):
        at(proxy).manifest("v1")
    assert at(proxy, writes=True).manifest("v1") is None
    assert proxy.count("POST") == 0


@pytest.mark.parametrize("first", ["/blobs/uploads/", "/manifests/"])
def test_a_repository_that_is_forbidden_until_it_holds_something(proxy, first):
    """Artifactory."""
    proxy.behave = lambda request: (
        Answer(403)
        if request.method in ("GET", "HEAD")
        and request.repository
        and not proxy.count("PUT", first)
        else None
    )
    repository = at(proxy, writes=True)
    assert repository.digest("v1") is None
    assert push_image(repository).digest == repository.digest("v1")
    assert repository.tags() == ["v1"]


def test_a_login_that_can_push_and_not_pull_never_takes_a_tag_for_free(proxy):
    push_image(proxy.registry.repository("app"))
    proxy.behave = lambda request: Answer(403) if request.method == "HEAD" else None
    with pytest.raises(RegistryDeniedError, match="403"):
        at(proxy, writes=True).digest("v1")


@pytest.mark.parametrize(
    "answer",
    [
        Answer(400),
        Answer(406),
        Answer(200, {"Content-Type": "text/html"}, b"<html>"),
        Answer(200, {"Content-Type": INDEX}, Manifest.of(INDEX, manifests=[]).data),
    ],
    ids=["400", "406", "a page", "an empty list"],
)
def test_documents_are_found_where_there_is_no_referrers_api(proxy, answer, monkeypatch):
    monkeypatch.setattr("pinwheel.release.provenance.attachments._SETTLE_SECONDS", (0, 0))
    proxy.behave = on("GET", "/referrers/", *[answer] * 9)
    repository = at(proxy, writes=True)
    image = push_image(repository)
    attach(repository, image, [Document(".json", "application/json", b"[1]")])
    assert list(attached(repository, image.digest, "application/json")) == [b"[1]"]


@pytest.mark.skipif(os.geteuid() != 0, reason="port 443 needs root")
def test_a_location_may_spell_out_port_443(start):
    proxy = start(address=("127.0.44.3", 443))
    proxy.edit_headers = lambda _, headers: {
        name: str(value).replace(f"//{proxy.host}/", f"//{proxy.host}:443/")
        for name, value in headers.items()
    }
    assert at(proxy).is_whole(push_image(at(proxy, writes=True), layer=LAYER))


def test_writes_may_be_redirected(proxy):
    def redirect(request):
        if request.method in ("POST", "PATCH", "PUT") and "moved=1" not in request.path:
            return Answer(
                307, {"Location": f"{request.path}{'&' if '?' in request.path else '?'}moved=1"}
            )
        return None

    proxy.behave = redirect
    image = push_image(at(proxy, writes=True), layer=LAYER)
    assert at(proxy).read_blob(image.blobs[1]["digest"]) == LAYER


def test_an_immutable_tag(proxy):
    """ECR."""
    repository = at(proxy, writes=True)
    image, other = push_image(repository), push_image(repository, "v2", b"other")
    proxy.behave = on("PUT", "/manifests/v1", *[Answer.error(400, "TAG_INVALID")] * 9)
    repository.put_manifest(image, "v1")
    with pytest.raises(ImmutableTagError, match=f"will not move the tag {proxy.host}/app:v1"):
        repository.put_manifest(other, "v1")


def test_a_registry_with_no_delete(proxy):
    """GHCR."""
    image = push_image(at(proxy, writes=True))
    proxy.behave = on("DELETE", "", Answer.error(405, "UNSUPPORTED"))
    with pytest.raises(RegistryError, match=r"(?s)does not let its clients delete.*retention"):
        at(proxy, writes=True).delete_manifest(image.digest)


@full
def test_crane_reads_what_we_write(two, authority):
    source, target, image = two
    copy(source, target, image)
    at(target, writes=True).put_manifest(image, "v1")
    env = {**os.environ, "SSL_CERT_FILE": str(authority.file)}
    assert crane("manifest", f"{target.host}/app:v1", env=env) == image.data
    assert crane("blob", f"{target.host}/app@{image.blobs[1]['digest']}", env=env) == LAYER


def test_an_authority_that_did_not_sign_the_certificate_is_named_in_the_fix(proxy, tmp_path):
    stranger = Authority(write(tmp_path / "stranger", {"keep": ""}))
    shutil.copy(stranger.file, proxy.certificates)
    with pytest.raises(
        RegistryError, match=f"(?s)certificate verify failed.*certs.d/{proxy.host}/ca.crt"
    ):
        at(proxy).ping()


def test_a_client_certificate_is_shown(start, authority):
    proxy = start(asks_client=True)
    with pytest.raises(RegistryError):
        at(proxy, access=Access(0)).ping()
    shutil.copy(authority.folder / "client.crt", proxy.certificates / "client.cert")
    shutil.copy(authority.folder / "client.key", proxy.certificates)
    assert at(proxy).manifest("v1") is None


def test_on_loopback_any_certificate_will_do_as_it_does_for_docker(proxy):
    shutil.rmtree(proxy.certificates)
    assert at(proxy).manifest("v1") is None


@pytest.mark.parametrize("tls", [True, False])
@pytest.mark.parametrize("by_network", [True, False])
def test_an_insecure_registry_must_be_listed(start, tls, by_network, monkeypatch):
    proxy = start(tls)
    proxy.is_public = True
    # Linux takes this address for loopback, and Docker's rules do not.
    proxy.host = proxy.host.replace("127.0.0.1", "0.0.0.0")
    monkeypatch.setenv("no_proxy", "0.0.0.0")
    with pytest.raises(RegistryError, match="insecure-registries"):
        at(proxy, access=Access(0, lambda: DaemonSettings(("127.0.0.0/8",)))).ping()
    listed = DaemonSettings(("0.0.0.0/32" if by_network else proxy.host,))
    assert at(proxy, access=Access(0, lambda: listed)).manifest("v1") is None


def test_docker_hubs_images_are_read_from_its_mirror(proxy, monkeypatch):
    image = push_image(proxy.registry.repository("library/debian"))
    access = Access(0, lambda: DaemonSettings(mirrors=(f"https://{proxy.host}/",)))
    repository = Repository(names.parse("debian"), access)
    monkeypatch.setattr(repository, "_transport", None)  # No test may reach the real one.
    assert repository.manifest("v1") == image
    assert repository.read_blob(image.blobs[1]["digest"]) == b"layer"


def test_a_helpers_own_error_is_shown_once_a_login_is_needed(proxy, tmp_path, monkeypatch):
    script = "#!/bin/sh\necho 'NoCredentialProviders: no valid providers in chain' && exit 1"
    write(
        tmp_path,
        {"docker-credential-cloud": script, "config.json": json.dumps({"credsStore": "cloud"})},
    )
    (tmp_path / "docker-credential-cloud").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(
        RegistryDeniedError, match="docker-credential-cloud failed: NoCredentialProviders"
    ):
        at(proxy).ping()
    proxy.is_public = True
    assert at(proxy).manifest("v1") is None
