"""`git http-backend` on loopback, with the faults of a real server, and histories to serve."""

import base64
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from support.files import GIT_ENV, git
from support.servers import serve


@dataclass
class GitServer:
    root: Path
    url: str = ""
    login: str = ""  # user:password
    old_protocol: bool = False  # Which gives no commit that is not the tip of a ref.
    # One for each coming request: an HTTP status, "stall", or None to answer it.
    faults: list = field(default_factory=list)
    holds_packs: bool = False  # Sends half of a pack, and the rest on `release`.
    half_sent: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)
    requests: int = 0
    packs: int = 0


@contextmanager
def serve_git(root, **settings):
    """Serves each repository below `root` at its path."""
    server = GitServer(Path(root), **settings)
    with serve(type("Handler", (_Handler,), {"state": server})) as server.url:
        try:
            yield server
        finally:
            server.release.set()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        state = self.state
        state.requests += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = state.faults.pop(0) if state.faults else None
        token = base64.b64encode(state.login.encode()).decode()
        if state.login and self.headers.get("Authorization") != f"Basic {token}":
            fault = 401
        if fault == "stall":
            state.release.wait()
        elif fault:
            self.send_response(fault)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()
        else:
            self.answer(body)

    do_POST = do_GET

    def answer(self, body):
        state = self.state
        path, _, query = self.path.partition("?")
        env = {
            **GIT_ENV,
            "GIT_PROJECT_ROOT": str(state.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if state.old_protocol else self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        is_pack = b"PACK" in content
        state.packs += is_pack
        self.wfile.write(content[: len(content) // 2])
        if is_pack and state.holds_packs:
            state.half_sent.set()
            state.release.wait()
        self.wfile.write(content[len(content) // 2 :])


def history(repo, messages, branch="main", start=""):
    """One commit for each message, oldest first, whose file `n` holds its index. No checkout."""
    Path(repo).mkdir(parents=True, exist_ok=True)
    git(repo, "init", "--quiet", "--initial-branch=main")
    script = ""
    for index, message in enumerate(messages):
        script += f"commit refs/heads/{branch}\ncommitter T <t@example.com> {10**9 + index} +0000\n"
        script += f"data {len(message.encode())}\n{message}\n"
        script += f"from {start}\n" * bool(start and not index)
        script += f"M 644 inline n\ndata {len(str(index))}\n{index}\n"
    command = ["git", "-C", str(repo), "fast-import", "--quiet"]
    subprocess.run(command, input=script.encode(), env=GIT_ENV, check=True)
    return git(repo, "rev-list", "--reverse", f"-{len(messages)}", branch).split()
