"""Archives from servers that fail, and from mirrors."""

import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest

from pinwheel.errors import BuildError, InputError
from pinwheel.sources import tree
from support.servers import serve
from unit.sources.pinning import workspace  # noqa: F401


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
