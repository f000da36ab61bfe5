"""The HTTP proxy through which a stage's steps reach the network while they are recorded.

It keeps each answer as the program receives it, so a lock holds the very bytes that were installed,
whatever the program's version, its logs or its choice between indexes.
"""

from __future__ import annotations

import base64
import hashlib
import ipaddress
import re
import secrets
import socket
import ssl
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Callable
from urllib.parse import urljoin, urlsplit

from pinwheel import http
from pinwheel.packages.authority import Authority
from pinwheel.packages.traffic import Download, Request, Traffic

LOOPBACK = "127.0.0.1"

_CHUNK_BYTES = 1 << 16
_OF_ONE_CONNECTION = {"connection", "keep-alive", "proxy-connection", "te", "transfer-encoding"}
# Each answer must be the whole file, as its server stores it. The login is added by itself.
_NOT_SENT = {
    *("accept-encoding", "range", "if-range", "if-modified-since", "if-none-match"),
    *("host", "proxy-authorization", "authorization"),
}
_NOT_ANSWERED = {"accept-ranges", "alt-svc", "strict-transport-security"}
_KEPT_HEADERS = ("Content-Type", "Content-Encoding")


@dataclass(frozen=True)
class HeldAnswer:
    """What is given in place of a server's answer."""

    content_type: str
    file: Path


Holder = Callable[[Request], "HeldAnswer | None"]


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128  # uv and conda open 50 connections at once.
    block_on_close = False

    def __init__(self, address: str, folder: Path, timeout: float, held: Holder) -> None:
        self.authority, self.token = Authority(folder / "authority"), secrets.token_hex(16)
        self.address, self.folder, self.held, self.traffic = address, folder, held, Traffic()
        self.client = http.Client(lambda _: "", timeout, tries=2, follows_redirects=False)
        self.first_urls: dict[tuple[int, str], str] = {}  # By step and the target of a redirect.
        self.has_ended = False
        super().__init__((address, 0), _Connection)

    @property
    def url(self) -> str:
        """With the number of a step as the user. Nobody else on this machine knows the password."""
        return f"http://STEP:{self.token}@{self.address}:{self.server_address[1]}"

    def handle_error(self, *_: object) -> None:
        """A program that hangs up says so itself, if that matters."""


@contextmanager
def running(address: str, folder: Path, timeout: float, held: Holder) -> Iterator[Proxy]:
    with Proxy(address, folder, timeout, held) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.has_ended = True
            proxy.shutdown()


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy
    _origin, _step = "", -1  # Set once the connection is a tunnel.

    def log_message(self, *_: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        if (step := self._logged_in()) is None:
            return
        # The host goes into openssl's settings.
        if not (target := re.fullmatch(r"\[?([\w.:-]+?)\]?:\d+", self.path, re.ASCII)):
            self._answer(400)
            return
        context = self.server.authority.context_for(target[1])
        self.send_response_only(200)
        self.end_headers()
        origin = f"https://{self.path.removesuffix(':443')}"
        self.server.traffic.tunnels.add((step, origin))
        try:
            self.request = context.wrap_socket(self.request, server_side=True)
        except OSError:
            self.server.traffic.has_ended_a_handshake = True
            raise
        self.setup()
        self._origin, self._step = origin, step
        self.close_connection = False

    def finish(self) -> None:
        super().finish()
        if isinstance(self.request, ssl.SSLSocket):  # The server knows only the socket below it.
            self.request.close()

    def _relay(self) -> None:
        if (step := self._step if self._origin else self._logged_in()) is None:
            return
        proxy, url = self.server, self._origin + self.path
        first = proxy.first_urls.get((step, url), url)
        request = Request(step, self.headers.get("User-Agent", ""), self.command, first)
        proxy.traffic.requests.append(request)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # Loopback is a step's own only where it has the host's network. It may run a server there.
        is_local = is_loopback(urlsplit(url).hostname or "")
        if proxy.address != LOOPBACK if is_local else request.why_unlockable:
            self._answer(403)  # The stage will stay open, so the sooner this build ends the better.
        elif held := proxy.held(request):
            self._give_held(request, held)
        else:
            self._fetch(request, url, body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _relay

    def _logged_in(self) -> int | None:
        """The number of the step that asks. None after a refusal."""
        self.server.traffic.connections += 1
        with suppress(ValueError):
            login = self.headers.get("Proxy-Authorization", "").removeprefix("Basic ")
            step, token = base64.b64decode(login).split(b":")
            if secrets.compare_digest(token, self.server.token.encode()):
                return int(step)
        self._answer(407, {"Proxy-Authenticate": 'Basic realm="Pinwheel"'}.items())
        return None

    def _answer(self, status: int, headers: Iterable[tuple[str, str]] = ()) -> None:
        self._start(status, [*headers, ("Content-Length", "0")])

    def _start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def _give_held(self, request: Request, held: HeldAnswer) -> None:
        headers = {"Content-Type": held.content_type}
        self._start(200, {**headers, "Content-Length": str(held.file.stat().st_size)}.items())
        if self.command == "GET":
            with held.file.open("rb") as file:
                saved = self._pass_on(iter(lambda: file.read(_CHUNK_BYTES), b""), False)
            self.server.traffic.downloads.append(
                Download(request, request.url, headers, *saved, is_held=True)
            )

    def _fetch(self, request: Request, url: str, body: bytes) -> None:
        proxy, login = self.server, self.headers.get("Authorization", "")
        client = replace(proxy.client, login=lambda _: login)
        sent = dict(_without(self.headers.items(), _NOT_SENT))
        try:
            response = client.send(self.command, url, sent, body or None)
        except (*http.LIBRARY_ERRORS, ValueError) as error:
            proxy.traffic.failures.append(f"{urlsplit(url).hostname}: {http.cause_of(error)}")
            self._answer(502)
            return
        with response:
            status, headers = response.status_code, response.headers
            if status >= 500:
                proxy.traffic.failures.append(f"{urlsplit(url).hostname} answers with {status}")
            if "Location" in headers:
                proxy.first_urls[request.step, urljoin(url, headers["Location"])] = request.url
            has_body = self.command != "HEAD" and status not in (204, 304)
            is_chunked = has_body and "Content-Length" not in headers
            answered = _without(response.raw.headers.items(), _NOT_ANSWERED)
            self._start(status, answered + [("Transfer-Encoding", "chunked")] * is_chunked)
            if not has_body:
                return
            # requests has read the body of a redirect already.
            chunks = (
                [response.content]
                if response.is_redirect
                else response.raw.stream(_CHUNK_BYTES, decode_content=False)
            )
            saved = self._pass_on(chunks, is_chunked)
        if (status, self.command) == (200, "GET"):
            kept = {name: headers.get(name, "") for name in _KEPT_HEADERS}
            proxy.traffic.downloads.append(Download(request, url, kept, *saved))

    def _pass_on(self, chunks: Iterable[bytes], is_chunked: bool) -> tuple[Path, str]:
        """Sends a body and saves it. It is saved whole even if the program has seen enough."""
        path, sha256 = self.server.folder / uuid.uuid4().hex, hashlib.sha256()
        with path.open("wb") as file:
            for chunk in filter(None, chunks):
                if self.server.has_ended:
                    raise ConnectionAbortedError
                file.write(chunk)
                sha256.update(chunk)
                self._send(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self._send(b"0\r\n\r\n")
        return path, sha256.hexdigest()

    def _send(self, data: bytes) -> None:
        with suppress(OSError):
            self.wfile.write(data)


def _without(headers: Iterable[tuple[str, str]], names: set[str]) -> list[tuple[str, str]]:
    left_out = names | _OF_ONE_CONNECTION
    return [(name, value) for name, value in headers if name.lower() not in left_out]


def is_loopback(host: str) -> bool:
    with suppress(OSError, ValueError):
        address = ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0])
        return address.is_loopback or address.is_unspecified
    return False
