"""GitHub on loopback: its documented release API, git over HTTP, and Pages.

with serve_github() as github:
    os.environ.update(github.env)  # Then publish to f"github:{github.repository}".
"""

import base64
import hashlib
import itertools
import json
import re
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from support.files import GIT_ENV, git
from support.servers import serve

TOKEN = "ghs_t0ken0fTheL00pbackServer"


@dataclass
class Asset:
    id: int
    tag: str
    name: str
    path: Path
    state: str = "starter"
    sha256: str = ""


@dataclass
class GitHub:
    folder: Path
    repository: str = "acme/whl"
    page_size: int = 100
    has_digests: bool = True
    is_public: bool = True
    # What survives in an asset's name. Until 2018 or so, + did not.
    kept: str = r"\w.+@-"
    api_url: str = ""
    latest: str = ""
    storage_url: str = ""
    releases: list = field(default_factory=list)
    assets: dict = field(default_factory=dict)
    # (method, URL, Authorization) of each request, to the API and to the storage host.
    requests: list = field(default_factory=list)
    hooks: list = field(default_factory=list)
    ids: itertools.count = field(default_factory=lambda: itertools.count(1))
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def env(self):
        return {"GITHUB_API_URL": self.api_url, "GITHUB_TOKEN": TOKEN}

    def files(self):
        """The bytes of every asset by "TAG/NAME"; None for an unfinished one."""
        with self.lock:
            return {
                f"{x.tag}/{x.name}": x.path.read_bytes() if x.state == "uploaded" else None
                for x in self.assets.values()
            }

    def add(self, tag, name, data=None):
        """An asset, and its release if need be. Without `data`, its upload has only begun."""
        with self.lock:
            if tag not in self.releases:
                self.releases.append(tag)
            number = next(self.ids)
            asset = self.assets[number] = Asset(number, tag, name, self.folder / str(number))
        if data is not None:
            self.finish(asset, [data])
        return asset

    def finish(self, asset, chunks):
        hasher = hashlib.sha256()
        with asset.path.open("wb") as file:
            for chunk in chunks:
                hasher.update(chunk)
                file.write(chunk)
        asset.sha256, asset.state = hasher.hexdigest(), "uploaded"

    def before(self, method, pattern, action, times=1):
        """Run `action` ahead of the next such requests. A tuple that it returns is the answer."""
        self.hooks += [(method, pattern, action)] * times

    def fail(self, method, pattern, status, headers=None, message="failed", times=1):
        self.before(method, pattern, lambda: (status, {"message": message}, headers), times)

    def git_url(self):
        """A new bare repository, served to whoever has the token, and its folder."""
        bare = bare_repository(self.folder / "index.git")
        git(bare, "config", "http.receivepack", "true")
        return f"{self.api_url}/index.git", bare

    def named(self, tag, name):
        return next((x for x in self.assets.values() if (x.tag, x.name) == (tag, name)), None)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        try:
            self.handle_one_request()
        except ConnectionError:  # The client was killed, or wanted only the headers.
            self.close_connection = True

    def body(self):
        while self.left:
            chunk = self.rfile.read(min(self.left, 1 << 20))
            if not chunk:
                raise ConnectionError
            self.left -= len(chunk)
            yield chunk

    def respond(self):
        self.left = int(self.headers.get("Content-Length", 0))
        status, content, headers = (*self.answer(), None)[:3]
        for _ in self.body():
            pass
        if isinstance(content, (dict, list)):
            content = json.dumps(content).encode()
        is_file = isinstance(content, Path)
        size = content.stat().st_size if is_file else len(content)
        self.send_response(status)
        for name, value in {"Content-Length": size, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD" and is_file:
            with content.open("rb") as file:
                self.connection.sendfile(file)
        elif self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PATCH = do_DELETE = respond


_NOT_FOUND = 404, {"message": "Not Found"}


def _exists(resource, name):
    error = {"resource": resource, "code": "already_exists", "field": name}
    return 422, {"message": "Validation Failed", "errors": [error]}


class _Api(_Handler):
    github: GitHub

    def answer(self):
        github, url = self.github, urlsplit(self.path)
        self.query = {name: values[0] for name, values in parse_qs(url.query).items()}
        self.base = f"{github.api_url}/repos/{github.repository}/releases"
        login = self.headers.get("Authorization")
        with github.lock:
            github.requests.append((self.command, github.api_url + self.path, login))
            hooks = (x for x in github.hooks if x[0] == self.command and re.search(x[1], url.path))
            if hook := next(hooks, None):
                github.hooks.remove(hook)
        if hook and isinstance(reply := hook[2](), tuple):
            return reply
        if url.path.startswith("/index.git/"):
            return self.git(url, login)
        if match := re.fullmatch(f"/{github.repository}/releases/download/(.+)/(.+)", url.path):
            with github.lock:
                asset = github.named(*map(unquote, match.groups()))
            return self.download(asset if github.is_public else None)
        if login not in (f"Bearer {TOKEN}", f"token {TOKEN}"):
            return 401, {"message": "Bad credentials"}
        prefix = f"/repos/{github.repository}/releases"
        route = f"{self.command} {url.path.removeprefix(prefix)}"
        if match := re.fullmatch(r"POST /(\d+)/assets", route):
            return self.upload(github.releases[int(match[1]) - 1])
        fields = json.loads(b"".join(self.body()) or "{}")
        with github.lock:
            return self.route(route, fields)

    def route(self, route, fields):
        github = self.github
        if route == "POST ":
            if fields["tag_name"] in github.releases:
                return _exists("Release", "tag_name")
            github.releases.append(fields["tag_name"])
            if fields.get("make_latest", "true") == "true":
                github.latest = fields["tag_name"]
            return 201, self.release(fields["tag_name"])
        if match := re.fullmatch("GET /tags/(.+)", route):
            tag = unquote(match[1])
            return (200, self.release(tag)) if tag in github.releases else _NOT_FOUND
        if match := re.fullmatch(r"GET /(\d+)/assets", route):
            return self.page(int(match[1]))
        match = re.fullmatch(r"(\w+) /assets/(\d+)", route)
        if not (asset := match and github.assets.get(int(match[2]))):
            return _NOT_FOUND
        if self.command == "DELETE":
            del github.assets[asset.id]
            return 204, b""
        if self.command == "PATCH":
            name = self.renamed(fields["name"])
            if github.named(asset.tag, name) not in (None, asset):
                return _exists("ReleaseAsset", "name")
            asset.name = name
        elif self.headers.get("Accept") == "application/octet-stream":
            return self.download(asset)
        return 200, self.asset(asset)

    def page(self, release):
        github = self.github
        size = min(int(self.query.get("per_page", 30)), github.page_size)
        page = int(self.query.get("page", 1))
        every = [x for x in github.assets.values() if x.tag == github.releases[release - 1]]
        following = f'<{self.base}/{release}/assets?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": following} if page * size < len(every) else {}
        return 200, [self.asset(x) for x in every[(page - 1) * size : page * size]], headers

    def upload(self, tag):
        github, name = self.github, self.renamed(self.query["name"])
        if not 0 < self.left < 2 << 30 or not self.headers.get("Content-Type"):
            return 422, {"message": "Validation Failed"}
        with github.lock:
            if github.named(tag, name):
                return _exists("ReleaseAsset", "name")
            asset = github.add(tag, name)
        github.finish(asset, self.body())
        return (201, self.asset(asset)) if asset.id in github.assets else _NOT_FOUND

    def download(self, asset):
        if not asset or asset.state != "uploaded":
            return _NOT_FOUND
        return 302, b"", {"Location": f"{self.github.storage_url}/{asset.id}"}

    def renamed(self, name):
        return re.sub(f"[^{self.github.kept}]", ".", name, flags=re.ASCII).strip(".")

    def release(self, tag):
        number = self.github.releases.index(tag) + 1
        assets = f"{self.base}/{number}/assets"
        urls = {"assets_url": assets, "upload_url": assets + "{?name,label}"}
        return {"id": number, "tag_name": tag, "draft": False, **urls}

    def asset(self, asset):
        github, is_whole = self.github, asset.state == "uploaded"
        download = f"{github.repository}/releases/download/{asset.tag}/{asset.name}"
        return {
            "id": asset.id,
            "name": asset.name,
            "state": asset.state,
            "size": asset.path.stat().st_size if is_whole else 0,
            "digest": f"sha256:{asset.sha256}" if is_whole and github.has_digests else None,
            "url": f"{self.base}/assets/{asset.id}",
            "browser_download_url": f"{github.api_url}/{quote(download)}",
        }

    def git(self, url, login):
        if not base64.b64decode((login or "").partition(" ")[2]).endswith(f":{TOKEN}".encode()):
            return 401, b"", {"WWW-Authenticate": 'Basic realm="git"'}
        env = {
            **GIT_ENV,
            "GIT_PROJECT_ROOT": str(self.github.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(
            ["git", "http-backend"], input=b"".join(self.body()), env=env
        )
        head, _, content = output.partition(b"\r\n\r\n")
        return 200, content, dict(line.split(": ", 1) for line in head.decode().splitlines())


class _Storage(_Handler):
    github: GitHub

    def answer(self):
        github = self.github
        login = self.headers.get("Authorization")
        github.requests.append((self.command, github.storage_url + self.path, login))
        if self.path.startswith("/index.git/"):
            return 401, b"", {"WWW-Authenticate": 'Basic realm="elsewhere"'}
        return 200, github.folder / self.path[1:]


@contextmanager
def serve_github(**settings):
    """Downloads redirect to a second port, as GitHub's do to another host."""
    with tempfile.TemporaryDirectory() as folder:
        github = GitHub(Path(folder), **settings)
        api, storage = (type("Handler", (x,), {"github": github}) for x in (_Api, _Storage))
        with serve(api) as github.api_url, serve(storage) as github.storage_url:
            yield github


def bare_repository(path):
    Path(path).mkdir(parents=True)
    git(path, "init", "--quiet", "--bare", "--template=", "--initial-branch=main")
    return Path(path)


def serve_branch(bare, branch="HEAD", as_json=False):
    """The branch's files as they are at each request. `as_json` answers with the PEP 691 pages."""
    page, kind = "index.html", "text/html"
    if as_json:
        page, kind = "index.json", "application/vnd.pypi.simple.v1+json"

    class Pages(_Handler):
        def answer(self):
            path = re.sub("(^|/)$", rf"\1{page}", unquote(urlsplit(self.path).path)[1:], count=1)
            command = ["git", "-C", str(bare), "cat-file", "blob", f"{branch}:{path}"]
            found = subprocess.run(command, env=GIT_ENV, capture_output=True)
            return _NOT_FOUND if found.returncode else (200, found.stdout, {"Content-Type": kind})

    return serve(Pages)
