"""Each mistake gets one message, and the caches are as good afterwards as before."""

import hashlib
import json
import os
import shutil
import socketserver
import threading
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.building import plain_build
from support.engines import BUSYBOX
from support.files import commit, write
from support.nested import Pants
from support.slow import full

DOCKERFILE = f"""
    FROM scratch AS mori-src
    FROM scratch AS data-src

    FROM {BUSYBOX} AS build
    ARG STATUS=0
    RUN --network=none --mount=from=mori-src,target=/mori --mount=from=data-src,target=/data \\
        echo RAN build {uuid.uuid4()} && cat /mori/a /data/b > /out \\
        && seq 100 && exit $STATUS

    FROM scratch AS final
    COPY --from=build /out /
"""


@pytest.fixture(scope="module")
def pants(docker_env, tmp_path_factory):
    home = tmp_path_factory.mktemp("bad")
    head = commit(home / "mori", {"a": "a"})
    write(home / "data", {"b": "b", "c": "c"})
    archive = Path(shutil.make_archive(str(home / "data"), "gztar", home / "data"))
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    files = {
        "Dockerfile": DOCKERFILE,
        "BUILD": 'dockerfile_stages(name="s")\nrelease_image(name="app", stage=":s#final", repository="localhost/bad")',
        "3rdparty/mori/pin.toml": f'repo = "{home}/mori"\ncommit = "{head}"\n[args]\ncommit = "MORI_COMMIT"',
        "3rdparty/data/pin.toml": f'url = "{archive.as_uri()}"\nsha256 = "{sha256}"\n[args]\nsha256 = "DATA_SHA"',
        **{f"3rdparty/{name}/BUILD": "source_pin()" for name in ("mori", "data")},
    }
    with Pants(write(home / "repo", files), home / "state", docker_env).configure() as pants:
        assert "//:s#final" in pants("package", "::").built
        yield pants


@pytest.fixture
def refused(pants):
    def run(*flags, files=None, **env):
        before = {name: (pants.root / name).read_bytes() for name in files or {}}
        write(pants.root, files or {})
        try:
            error = pants.attempt(*flags, "package", "::", **env).error
        finally:
            write(pants.root, before)
        assert pants("package", "::").built == []
        return error

    return run


def test_an_unknown_commit(refused):
    error = refused(f"--pinwheel-build-args=MORI_COMMIT={'0' * 39}1")
    assert f"3rdparty/mori/pin.toml:2: there is no commit {'0' * 39}1 in " in error
    assert "Fix: check the commit" in error


def test_an_unlocked_pin(refused):
    error = refused("--pinwheel-build-args=MORI_COMMIT=v1.2")
    assert "the pin mori is unlocked: v1.2 can move" in error


def test_a_wrong_checksum(refused):
    error = refused(f"--pinwheel-build-args=DATA_SHA={'a' * 64}")
    assert "3rdparty/data/pin.toml:2: " in error
    assert f"not {'a' * 64}" in error


def test_an_unknown_flavor(refused):
    assert "there is no flavor rocm99.\nFix: use one of all." in refused(
        "--pinwheel-flavors=rocm99"
    )


def test_a_build_arg_that_nothing_declares(refused):
    error = refused("--pinwheel-build-args=MORI_COMIT=1")
    assert "declares the build arg MORI_COMIT.\nFix: did you mean MORI_COMMIT?" in error


def test_a_stage_cycle(refused):
    cycle = "FROM scratch AS build\nCOPY --from=final / /\nFROM build AS final\n"
    error = refused(files={"Dockerfile": cycle})
    assert "Dockerfile:2: stages need each other in a cycle: build -> final -> build." in error


def test_a_source_that_no_pin_supplies(refused):
    error = refused(files={"Dockerfile": DOCKERFILE.replace("mori-src", "moir-src")})
    assert "Dockerfile:1: nothing supplies the source moir-src." in error


def test_a_failing_run_names_its_stage_line_and_last_output(refused):
    error = refused("--pinwheel-build-args=STATUS=3")
    assert "Dockerfile:6: stage build failed: the command exited with status 3." in error
    assert "  | 99\n  | 100\nLog: " in error
    assert "  | 50\n" not in error


class _OldDocker(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"Version": "20.10.24+dfsg1", "ApiVersion": "1.41"}).encode()
        self.send_response(200)
        self.send_header("Api-Version", "1.41")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_an_engine_that_is_too_old(refused):
    address = f"/tmp/pinwheel-old-{uuid.uuid4().hex[:8]}.sock"
    with socketserver.ThreadingUnixStreamServer(address, _OldDocker) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            error = refused(DOCKER_HOST=f"unix://{address}")
        finally:
            server.shutdown()
            Path(address).unlink()
    assert "Docker Engine 20.10.24+dfsg1 is too old: Pinwheel needs 26 or later." in error


def test_an_engine_that_does_not_answer_is_not_replaced(refused, tmp_path):
    assert "no engine answers at DOCKER_HOST=" in refused(DOCKER_HOST="unix:///nonexistent.sock")


@full
def test_links_and_names_that_pants_cannot_read_reach_the_image(docker_env, engine, tmp_path):
    files = {
        "Dockerfile": "FROM scratch\nCOPY etc /etc\n",
        "BUILD": 'dockerfile_stages(name="s")\nrelease_image(name="app", stage=":s", repository="localhost/links")',
        **dict.fromkeys(("etc/[a] *", "etc/new\nline", os.fsdecode(b"etc/\xff")), ""),
    }
    root = write(tmp_path / "repo", files)
    for name, target in {
        "m [1]": "/dev/null",
        "up": "../../x",
        "here": ".",
        "a": "b",
        "b": "a",
    }.items():
        (root / "etc" / name).symlink_to(target)
    with Pants(root, tmp_path / "state", docker_env).configure() as pants:
        commit(root)
        pants("package", "::")
        copy = write(tmp_path / "copy", {"Dockerfile": "FROM localhost/links"})
        assert plain_build(engine, copy) == plain_build(engine, root)
        (root / "etc/up").unlink()
        (root / "etc/up").symlink_to("/elsewhere")
        assert pants("--changed-since=HEAD", "list").stdout == "//:s#stage-0\n"
