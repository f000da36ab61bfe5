"""Inputs that change while no file does: a URL, a git ref, a base's tag and a secret."""

import uuid
from http.server import BaseHTTPRequestHandler

import pytest

from support.drivers import own_builder_only
from support.engines import BUSYBOX
from support.files import commit, git, write
from support.git_server import serve_git
from support.registry import Registry
from support.servers import serve, serve_folder


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as started:
        yield started


@pytest.fixture
def served(tmp_path):
    """A web server and a git server, and a function that changes what both give."""
    www, repo = tmp_path / "www", tmp_path / "git/lib.git"

    def publish(text):
        write(www, {"v.txt": text})
        commit(repo, {"v.txt": text, "sub/v.txt": text})
        git(repo, "tag", "--force", "stable")

    with serve_folder(www) as web, serve_git(repo.parent) as server:
        yield web, f"{server.url}/lib.git", publish


def test_every_kind_of_moving_source_gives_what_docker_gives(machine, served, nonce):
    web, repo, publish = served
    write(machine.folder, {"Dockerfile": f"FROM scratch\nENV PAGE={web}/v.txt NAME=v NONE="})
    machine.docker("build", "--provenance=false", "-t", f"localhost/{nonce}:env", ".")
    write(machine.folder, {"Dockerfile": f"FROM scratch\nONBUILD ADD {web}/v.txt /out/"})
    machine.docker("build", "--provenance=false", "-t", f"localhost/{nonce}:onbuild", ".")
    stages = {
        "url": f"scratch\nADD {web}/v.txt /out/",
        "arg": f"scratch\nARG URL={web}/v.txt\nADD --link --chmod=644 $URL /out/renamed",
        "no-checksum": f"scratch\nARG SUM=\nADD --checksum=$SUM {web}/v.txt /out/",
        "from-env": f"localhost/{nonce}:env\nADD $PAGE /out/",
        "part-from-env": f"localhost/{nonce}:env\nADD --checksum=$NONE {web}/$NAME.txt /out/",
        "trigger": f"localhost/{nonce}:onbuild",
        "head": f"scratch\nADD {repo} /out/",
        "branch": f"scratch\nADD {repo}#main:sub /out/",
        "tag": f"scratch\nADD {repo}#stable /out/",
    }
    text = "".join(f"FROM {body}\n".replace("\n", f" AS {n}\n", 1) for n, body in stages.items())
    text += "FROM scratch AS all\n" + "".join(f"COPY --from={n} /out /{n}\n" for n in stages)
    write(machine.folder, {"Dockerfile": text})
    for version in (f"one {nonce}", f"two {nonce}"):
        publish(version)
        ours = machine.files_by_pinwheel()
        assert ours == machine.files_by_docker()
        assert set(ours.values()) == {version.encode()}
    # A trigger's URL cannot be asked by itself, so BuildKit is called for the stage that reads it.
    assert machine.built() == ["all"]


def test_a_stage_is_keyed_by_the_answer_on_any_machine(
    machine, new_runner, served, registry, nonce
):
    web, repo, publish = served
    text = f"""
        FROM {BUSYBOX} AS app
        ADD {web}/v.txt /
        ADD --keep-git-dir=true {repo}#main /clone
        RUN --network=none cat /v.txt /clone/.git/HEAD > /seen
    """
    write(machine.folder, {"Dockerfile": text})
    store = f"--shared-store={registry.host}/cache"
    publish(nonce)
    assert machine.built(store, "--shared-store-write") == ["app"]
    assert machine.built(store) == new_runner().built(store) == []
    publish(nonce)  # The same files in a new commit, which only the clone's .git can show.
    assert new_runner().built(store) == ["app"]


def test_a_url_that_differs_on_every_request_builds_and_is_never_reused(machine):
    class Clock(BaseHTTPRequestHandler):
        answers = []

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.answers.pop(0) if self.answers else uuid.uuid4().bytes)

    with serve(Clock) as url:
        write(machine.folder, {"Dockerfile": f"FROM scratch\nADD {url}/now /"})
        assert machine.files_by_pinwheel() != machine.files_by_pinwheel()
        # What is asked for the key is not what the build gets. The next run must not get that.
        Clock.answers += [b"keyed", b"built", b"built"]
        assert machine.files_by_pinwheel() == {"now": b"built"}
        Clock.answers += [b"keyed"] * 3
        assert machine.files_by_pinwheel() == {"now": b"keyed"}


def test_without_its_server_a_download_fails_and_a_plan_says_that_it_cannot_know(
    machine, tmp_path, nonce
):
    with serve_folder(write(tmp_path / "www", {"v": nonce})) as url:
        commit(machine.folder, {"Dockerfile": f"FROM scratch\nADD {url}/v /"})
        machine.built()
        offline = machine.pinwheel("build", "--offline", ".", status=1).stderr
        assert f"Dockerfile:2: what {url}/v serves can change" in offline
    assert "Dockerfile:2: cannot download" in machine.pinwheel("build", ".", status=1).stderr
    for verb in ("keys", "impact", "why"):
        said = machine.pinwheel(verb, "Dockerfile")
        assert f"only a build can know whether {url}/v has changed" in said.stdout + said.stderr


@pytest.fixture
def base(machine, registry, tmp_path, nonce):
    """The name of a base in a registry, and a function that moves its tag behind our back."""
    name = f"{registry.host}/base:1"

    def move(text):
        files = {"Dockerfile": "FROM scratch\nCOPY base.txt /", "base.txt": f"{text} {nonce}"}
        other = f"{registry.host}/base:{text}"
        machine.docker("build", "--provenance=false", "-t", other, write(tmp_path / "base", files))
        machine.docker("push", other)
        machine.docker("rmi", other)
        repository = registry.repository("base")
        repository.put_manifest(repository.manifest(text), "1")

    write(machine.folder, {"Dockerfile": f"FROM {name}\nCOPY app.txt /", "app.txt": nonce})
    yield name, move
    machine.run("sh", "-c", f"docker rmi {name} || true")


def test_a_tag_that_the_engine_lacks_is_asked_of_its_registry(machine, new_runner, registry, base):
    (name, move), store = base, f"--shared-store={registry.host}/cache"
    move("vulnerable")
    machine.built(store, "--shared-store-write")
    machine.docker("rmi", name)
    registry.requests()
    assert new_runner().built(store) == []
    assert not [path for _, path, _, _ in registry.requests() if "/base/blobs/" in path]
    move("fixed")
    for runner in (new_runner(), machine):
        assert runner.files_by_pinwheel(store)["base.txt"].startswith(b"fixed")
        machine.docker("rmi", name)


def test_a_push_takes_the_registrys_tag_and_a_build_the_engines(machine, registry, base):
    _, move = base
    move("vulnerable")
    machine.built()
    move("fixed")
    assert machine.files_by_pinwheel() == machine.files_by_docker()
    assert machine.files_by_pinwheel()["base.txt"].startswith(b"vulnerable")
    release = f"{registry.host}/app:1"
    assert machine.files_by_pinwheel("--push", "-t", release)["base.txt"].startswith(b"fixed")
    registry.stop()
    assert "cannot pull" in machine.pinwheel(
        "build", "--push", "-t", release, "--registry-patience=0", ".", status=1
    ).stderr  # fmt: skip
    machine.docker("rmi", release)


def test_a_push_does_not_swap_a_base_that_was_built_here_for_the_registrys(
    machine, registry, base, tmp_path
):
    name, move = base
    move("theirs")
    own = write(
        tmp_path / "own", {"Dockerfile": "FROM scratch\nCOPY base.txt /", "base.txt": "own"}
    )
    machine.docker("build", "--provenance=false", "-t", name, own)
    push = ("--push", "-t", f"{registry.host}/app:1")
    assert (
        "does not give the engine's image" in machine.pinwheel("build", *push, ".", status=2).stderr
    )
    assert machine.files_by_pinwheel()["base.txt"] == b"own"
    assert machine.files_by_pinwheel("--pull", *push)["base.txt"].startswith(b"theirs")


@pytest.mark.parametrize("flag", ["--no-cache", "--refresh=sign", "--refresh=all"])
def test_a_sealed_stage_runs_again_after_its_secret_was_rotated(machine, tmp_path, nonce, flag):
    text = f"""
        FROM {BUSYBOX} AS sign
        RUN --network=none --mount=type=secret,id=key : {nonce}; cp /run/secrets/key /signature
        COPY note /
        RUN --network=none cat /note >> /signature
        FROM scratch
        COPY --from=sign /signature /
    """
    write(machine.folder, {"Dockerfile": text, "note": "!"})
    secret = f"--secret=id=key,src={write(tmp_path, {'key': 'old'})}/key"
    assert machine.files_by_pinwheel(secret) == {"signature": b"old!"}
    write(tmp_path, {"key": "new"})
    assert machine.files_by_pinwheel(secret, flag) == {"signature": b"new!"}
    assert machine.built(secret) == []
    write(machine.folder, {"note": "?"})
    assert machine.files_by_pinwheel(secret) == {"signature": b"new?"}


def test_a_writer_that_cannot_share_a_refresh_fails(machine, registry, nonce):
    write(machine.folder, {"Dockerfile": f"FROM scratch AS app\nLABEL id={nonce}"})
    flags = (
        f"--shared-store={registry.host}/cache",
        "--shared-store-write",
        "--registry-patience=0",
    )
    registry.stop()
    assert machine.built(*flags) == ["app"]
    said = machine.pinwheel("build", *flags, "--refresh=app", ".", status=1).stderr
    assert "the shared store would keep the results that this run replaces" in said


def test_no_cache_runs_every_step_of_every_stage(machine, nonce):
    random = f"RUN --network=none : {nonce}; mkdir -p /out; head -c16 /dev/urandom > /out/"
    text = f"""
        FROM {BUSYBOX} AS tools
        {random}tools
        FROM tools AS build
        {random}build
        FROM scratch AS component
        COPY --from=build /out /
        FROM {BUSYBOX} AS last
        COPY --from=component / /out/
        {random}last
        FROM scratch
        COPY --from=last /out /
    """
    write(machine.folder, {"Dockerfile": text})
    first, second = machine.files_by_pinwheel(), machine.files_by_pinwheel("--no-cache")
    assert [name for name in first if first[name] != second[name]] == [*first]
    assert len(first) == 3 and machine.files_by_pinwheel() == second


@own_builder_only("may just be unable to reach the server, so this engine tries too")
def test_what_git_said_is_in_the_error(machine, served, nonce):
    _, repo, publish = served
    publish(nonce)
    write(machine.folder, {"Dockerfile": f"FROM scratch\nADD {repo}#{'1' * 40} /"})
    said = machine.pinwheel("build", "--quiet", ".", status=1).stderr
    assert "stage stage-0 failed" in said and "fatal: " in said
