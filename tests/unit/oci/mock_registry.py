"""Registries on loopback, for what Debian's does not do."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.repository import INDEX, MANIFEST, Manifest, Repository, descriptor, digest_of
from support.servers import serve


@dataclass
class Request:
    method: str
    path: str
    query: dict
    authorization: str
    body: bytes


@dataclass
class Mock:
    url: str
    requests: list

    @property
    def host(self):
        return self.url.removeprefix("http://")

    def repository(self, path="app"):
        return Repository(names.parse(f"{self.host}/{path}"), Access(retry_timeout=0.5))


@contextmanager
def mock(answer):
    """`answer` takes a Request, and gives a status, headers and a body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            login = self.headers.get("Authorization", "")
            request = Request(self.command, url.path, parse_qs(url.query), login, body)
            requests.append(request)
            status, headers, data = answer(request)
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = do_POST = do_PUT = handle_any

        def log_message(self, *_):
            pass

    with serve(Handler) as url:
        yield Mock(url, requests)


@dataclass
class InMemory:
    """One repository. Its referrers API gives one entry a page."""

    has_api: bool = True
    blobs: dict = field(default_factory=dict)
    manifests: dict = field(default_factory=dict)

    def __call__(self, request):
        kind, name = re.fullmatch(r"/v2/app/(\w+)/(.*)", request.path).groups()
        if request.method == "POST":
            return 202, {"Location": "/v2/app/blobs/uploads/1"}, b""
        if request.method == "PUT":
            kept = self.blobs if kind == "blobs" else self.manifests
            kept[digest_of(request.body)] = request.body
            if kind == "manifests":
                kept[name] = request.body
            is_listed = self.has_api and b'"subject"' in request.body and kind == "manifests"
            return 201, {"OCI-Subject": "yes"} if is_listed else {}, b""
        if kind == "referrers" and self.has_api:
            return self.referrers(name, int(request.query.get("page", [0])[0]))
        data = {"blobs": self.blobs, "manifests": self.manifests}.get(kind, {}).get(name)
        if data is None:
            return 404, {}, b""
        return 200, {"Content-Type": MANIFEST if ":" in name else INDEX}, data

    def referrers(self, digest, page):
        entries = [
            {**descriptor(MANIFEST, data), "artifactType": found["artifactType"]}
            for data in self.manifests.values()
            if (found := json.loads(data)).get("subject", {}).get("digest") == digest
        ]
        link = {"Link": f'<?page={page + 1}>; rel="next"'} if entries[page + 1 :] else {}
        listed = Manifest.of(INDEX, manifests=entries[page : page + 1])
        return 200, {**link, "Content-Type": INDEX}, listed.data


def push_image(repository, tag="v1", layer=b"layer", config=b'{"os": "linux"}'):
    blobs = []
    for kind, data in (("config.v1+json", config), ("layer.v1.tar", layer)):
        blobs.append(descriptor(f"application/vnd.oci.image.{kind}", data))
        repository.put_blob(blobs[-1], data)
    manifest = Manifest.of(MANIFEST, config=blobs[0], layers=blobs[1:])
    repository.put_manifest(manifest, tag)
    return manifest
