"""A proxy on loopback that makes Debian's registry behave as others do.

It has a token service, and can speak TLS under a private authority.
"""

import base64
import http.client
import json
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from support.registry import PASSWORD, USER

LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@dataclass
class Request:
    method: str
    path: str  # With its query.
    size: int = 0  # Of its body.

    @property
    def repository(self):
        found = re.match(r"/v2/(.+)/(manifests|blobs|tags|referrers)/", self.path)
        return found and found[1]


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""

    @classmethod
    def error(cls, status, code):
        body = json.dumps({"errors": [{"code": code}]}).encode()
        return cls(status, {"Content-Type": "application/json"}, body)


@dataclass
class Cut:
    """The connection ends after so many bytes of the request's body, or else of the answer's."""

    after: int
    is_buffered: bool = False  # As behind nginx, the registry sees nothing of a partial request.
    loses_answer: bool = False  # The registry gets all of it.


class Authority:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "ca.crt"
        self._make("ca")
        signed = (
            "-CA",
            self.file,
            "-CAkey",
            folder / "ca.key",
            "-addext",
            "basicConstraints=CA:FALSE",
        )
        self._make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1,IP:127.0.44.3")
        self._make("client", *signed)

    def _make(self, name, *flags):
        key = (
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            f"/CN={name}",
        )
        files = ("-keyout", self.folder / f"{name}.key", "-out", self.folder / f"{name}.crt")
        subprocess.run(
            ["openssl", "req", "-x509", *key, *files, *flags], check=True, capture_output=True
        )

    def server(self, asks_client=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.file)
        context.load_cert_chain(self.folder / "server.crt", self.folder / "server.key")
        context.verify_mode = ssl.CERT_REQUIRED if asks_client else ssl.CERT_NONE
        return context


class Proxy:
    """`behave` is given each request, and may return an `Answer` or a `Cut`."""

    def __init__(self, registry):
        self.registry, self.host, self.scheme = registry, "", "http"
        self.requests, self.scopes, self.tokens = [], [], {}
        self.behave = lambda request: None
        self.edit_headers = lambda request, headers: headers
        self.is_public = False

    def log_in(self, docker_config):
        file = docker_config / "config.json"
        config = json.loads(file.read_text()) if file.exists() else {}
        config.setdefault("auths", {})[self.host] = {"auth": LOGIN}
        file.write_text(json.dumps(config))

    def count(self, method, part=""):
        return sum(one.method == method and part in one.path for one in self.requests)

    def grant(self, request, login):
        if login != f"Basic {LOGIN}" and not self.is_public:
            return Answer(401)
        asked = " ".join(parse_qs(urlsplit(request.path).query).get("scope", [])).split()
        self.scopes += asked
        parts = (scope.split(":") for scope in asked)
        granted = {(name, action) for _, name, actions in parts for action in actions.split(",")}
        token = secrets.token_hex(8)
        self.tokens[token] = granted
        return Answer(
            200, {"Content-Type": "application/json"}, json.dumps({"token": token}).encode()
        )

    def challenge(self, request, login):
        granted = self.tokens.get(login.removeprefix("Bearer "))
        actions = ["pull"] if request.method in ("GET", "HEAD") else ["pull", "push"]
        if granted is not None and (
            not request.repository or (request.repository, actions[-1]) in granted
        ):
            source = parse_qs(urlsplit(request.path).query).get("from")
            if source and (source[0], "pull") not in granted:  # It starts an ordinary upload.
                request.path = request.path.partition("?")[0]
            return None
        value = f'Bearer realm="{self.scheme}://{self.host}/token",service="proxy"'
        if request.repository:
            value += f',scope="repository:{request.repository}:{",".join(actions)}"'
        return Answer(401, {"WWW-Authenticate": value})


class TagsFirst:
    """A `behave` for a registry that keeps a manifest for as long as a tag or an index names it.

    Debian's registry cannot delete a tag, so this does that in its files.
    """

    def __init__(self, registry, refusal, deletes_tags=True):
        self.registry, self.refusal, self.deletes_tags = registry, refusal, deletes_tags

    def __call__(self, request):
        if request.method != "DELETE" or "/manifests/" not in request.path:
            return None
        reference = request.path.rpartition("/")[2]
        manifests, tags = held_by(self.registry, request.repository)
        if ":" in reference:
            entries = (entry for one in manifests.values() for entry in one.get("manifests", ()))
            is_named = reference in (*tags.values(), *(entry["digest"] for entry in entries))
            return self.refusal if is_named and reference in manifests else None
        if not self.deletes_tags:
            return Answer.error(405, "UNSUPPORTED")
        if reference not in tags:
            return Answer.error(404, "MANIFEST_UNKNOWN")
        shutil.rmtree(_manifests_folder(self.registry, request.repository) / "tags" / reference)
        return Answer(202)


def held_by(registry, repository):
    """From the registry's own files: each manifest by its digest, and each tag's digest."""
    folder = _manifests_folder(registry, repository)
    digests = (link.read_text() for link in folder.glob("revisions/*/*/link"))
    manifests = {one: json.loads(registry.blob_file(one).read_bytes()) for one in digests}
    links = folder.glob("tags/*/current/link")
    return manifests, {link.parents[1].name: link.read_text() for link in links}


def _manifests_folder(registry, repository):
    return registry.folder / "data/docker/registry/v2/repositories" / repository / "_manifests"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            # containerd tries plain HTTP only if its TLS handshake is answered in HTTP.
            if self.rfile.peek(1).startswith(b"\x16"):
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def handle_any(self):
        proxy, login = self.server.proxy, self.headers.get("Authorization", "")
        request = Request(self.command, self.path, int(self.headers.get("Content-Length", 0)))
        if request.path.startswith("/token"):
            action = proxy.behave(request) or (
                proxy.grant(request, login) if self.command == "GET" else Answer(404)
            )
        elif not (action := proxy.challenge(request, login)):
            proxy.requests.append(request)
            action = proxy.behave(request)
        if isinstance(action, Answer):
            for _ in self.body(request):
                pass
            self.begin(action.status, {"Content-Length": len(action.body), **action.headers})
            self.wfile.write(b"" if self.command == "HEAD" else action.body)
        else:
            self.forward(proxy, request, action)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def forward(self, proxy, request, cut):
        headers = {name: ", ".join(self.headers.get_all(name)) for name in self.headers}
        headers.pop("Authorization", None)
        headers["X-Forwarded-Proto"] = proxy.scheme
        backend = http.client.HTTPConnection("127.0.0.1", proxy.registry.port)
        try:
            body, is_chunked = self.body(request), "Transfer-Encoding" in self.headers
            if cut and request.size and not cut.loses_answer:
                body = _first(body, cut.after)
                if cut.is_buffered:
                    sum(map(len, body))
                else:
                    backend.request(request.method, request.path, body, headers)
                return self.hang_up()
            body = body if request.size or is_chunked else None
            backend.request(request.method, request.path, body, headers, encode_chunked=is_chunked)
            answer = backend.getresponse()
            if cut and cut.loses_answer:
                return self.hang_up()
            kept = {
                name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"
            }
            blocks = iter(lambda: answer.read(1 << 20), b"")
            if "Content-Length" not in kept:
                blocks = [answer.read()]
                kept["Content-Length"] = len(blocks[0])
            self.begin(answer.status, proxy.edit_headers(request, kept))
            for block in _first(blocks, cut.after) if cut else blocks:
                self.wfile.write(block)
            return self.hang_up() if cut else None
        finally:
            backend.close()

    def body(self, request):
        if "Transfer-Encoding" in self.headers:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        left = request.size
        while left and (block := self.rfile.read(min(left, 1 << 20))):
            left -= len(block)
            yield block

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *_):
        pass


def _first(blocks, size):
    for block in blocks:
        yield block[:size]
        if (size := size - len(block)) <= 0:
            return


@contextmanager
def proxy_for(registry, tls=None, address=("127.0.0.1", 0)):
    proxy = Proxy(registry)
    with ThreadingHTTPServer(address, _Handler) as server:
        server.proxy, proxy.host = proxy, f"{address[0]}:{server.server_port}".removesuffix(":443")
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
            proxy.scheme = "https"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
