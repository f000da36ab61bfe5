"""Archives from servers that fail, and from mirrors."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import zstandard

from pinwheel.errors import BuildError, InputError
from pinwheel.sources.context import tree
from support.files import write
from support.python_index import add_release
from support.servers import serve, serve_folder
from unit.sources.pins.pinning import workspace  # noqa: F401
from unit.wheels.wheel_factory import make_wheel


def pinned(ws, url):
    with zipfile.ZipFile(ws.root / "a.zip", "w") as zipped:
        zipped.writestr("f", "1")
    return f'url = "{url}/a.zip"\nsha256 = "{tree.file_sha256(ws.root / "a.zip")}"\n'


def faulty(ws, faults, done=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault, data = faults.pop(0), (ws.root / "a.zip").read_bytes()
            if fault == "stall":
                done.wait()
                return
            self.send_response(200 if fault == "cut" else fault)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data[:9] if fault == "cut" else data)

    return serve(Handler)


def test_a_download_is_tried_again_unless_that_cannot_help(ws):
    faults = [503, "cut", 200, 404, 200]
    with faulty(ws, faults) as url:
        text = pinned(ws, url)
        assert ws.files(text) == {"f": b"1"}
        with pytest.raises(BuildError, match=r"pin.toml:1: cannot download .*404"):
            ws.fetch(text)
    assert faults == [200]


def test_a_silent_server_times_out(ws):
    ws.configure(timeout=0.1, attempts=2)
    done = threading.Event()
    with faulty(ws, ["stall"] * 2, done) as url, pytest.raises(BuildError, match="timed out"):
        try:
            ws.fetch(pinned(ws, url))
        finally:
            done.set()


def test_a_mirror_must_have_the_same_bytes_and_an_archive_locks_too(ws):
    with faulty(ws, []) as url:
        text = pinned(ws, url)
        ws.configure(mirrors={url: str(ws.root)})
        locked = ws.lock(text)
        assert list(ws.pin(locked).trees) == [ws.pin(text).checksum]
        assert ws.files(locked) == {"f": b"1"}
        (ws.root / "a.zip").write_bytes(b"other")
        with pytest.raises(InputError, match="has the checksum"):
            ws.fetch(text)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_followed_and_a_login_stays_with_its_server(ws, status):
    logins = []

    def redirecting(to):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                logins.append(bool(self.headers["Authorization"]))
                self.send_response(status)
                self.send_header("Location", to(self.path))
                self.end_headers()

        return serve(Handler)

    with ExitStack() as stack:
        files = stack.enter_context(faulty(ws, [200]))
        other = stack.enter_context(redirecting(lambda _: files))
        url = stack.enter_context(redirecting(lambda path: other if path == "/b" else "/b"))
        assert ws.files(pinned(ws, url.replace("//", "//user:word@"))) == {"f": b"1"}
    assert logins == [True, True, False]


def test_a_zstd_archive_at_a_url_with_a_blank(ws):
    write(ws.root, {"src/f": "1"})
    tar = Path(shutil.make_archive(str(ws.root / "a"), "tar", ws.root, "src"))
    (packed := ws.root / "é 1.tar.zst").write_bytes(zstandard.compress(tar.read_bytes()))
    with serve_folder(ws.root) as url:
        text = f'url = "{url}/{packed.name}"\nsha256 = "{tree.file_sha256(packed)}"'
        assert ws.files(text) == {"f": b"1"}


@pytest.mark.parametrize(
    "kind", ["redirect", "json", "gzip", "latin-1", "netrc", "login", "file", "folder"]
)
def test_an_index_that_pip_reads(ws, monkeypatch, kind):
    wheel = make_wheel(ws.root / "index/demo", tag="py3-none-any")
    add_release(ws.root / "index", wheel)
    sha256 = tree.file_sha256(wheel)
    write(ws.root, {"netrc": "machine 127.0.0.1 login user password word"})
    monkeypatch.setenv("NETRC", str(ws.root / "netrc") if kind == "netrc" else os.devnull)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            link = f"{url}/é/{wheel.name}" if kind == "login" else f"../../é/{wheel.name}"
            status, headers = 200, {"Content-Type": "text/html; charset=utf-8"}
            data = f'<a href="{link}#sha256={sha256}">x</a>'.encode()
            if kind in ("netrc", "login") and self.headers["Authorization"] != "Basic dXNlcjp3b3Jk":
                status = 401
            elif self.path == f"/%C3%A9/{wheel.name}":
                data = wheel.read_bytes()
            elif self.path == "/old/er/simple/demo/":
                status, headers["Location"] = 302, "/simple/demo/"
            elif self.path != "/simple/demo/":
                status = 404
            elif kind == "json":
                file = {"filename": wheel.name, "url": link, "hashes": {"sha256": sha256}}
                data = json.dumps({"name": "demo", "files": [file]}).encode()
                headers["Content-Type"] = "application/vnd.pypi.simple.v1+json"
            elif kind == "gzip":
                data, headers["Content-Encoding"] = gzip.compress(data), "gzip"
            elif kind == "latin-1":
                data = data.decode().encode("latin-1")
                headers["Content-Type"] = "text/html; charset=latin-1"
            self.send_response(status)
            for header in {**headers, "Content-Length": len(data)}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    with serve(Handler) as url:
        index = {
            "redirect": f"{url}/old/er/simple",
            "login": f"{url}/simple".replace("//", "//user:word@"),
            "file": (ws.root / "index").as_uri(),
            "folder": str(ws.root / "index"),
        }.get(kind, f"{url}/simple")
        pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "download"]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run(
            [*pip, "--no-cache-dir", "-qi", index, "-d", ws.scratch(), "demo"], env=env, check=True
        )
        tag = "cp312-cp312-manylinux_2_39_x86_64"
        pin = f'package = "demo"\nversion = "1.0"\nwheel = "{tag}"\nsha256 = "{sha256}"'
        assert ws.files(pin, (index,)) == {wheel.name: wheel.read_bytes()}
