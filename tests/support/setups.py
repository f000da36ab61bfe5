"""The machines that users have: a Docker, one of its image stores, and a way to reach it."""

import grp
import json
import os
import pwd
import re
import shlex
import socketserver
import stat
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from pinwheel import disk
from pinwheel.engine.private import PrivateEngine
from support import drivers
from support.cli import Output
from support.drivers import BUILDKITD
from support.engines import BY_HAND, CLASSIC, DOCKERD, private_engine
from support.files import write

_SUITES = {26: "trixie", 28: "forky", 29: BY_HAND}


@dataclass(frozen=True)
class Setup:
    docker: int
    store: str
    access: str = ""  # Or "user", "socket", or the builder: "remote", "buildkitd" or "container".

    @property
    def builds_elsewhere(self):
        return self.access in ("remote", "buildkitd", "container")

    def __str__(self):
        return "-".join(filter(None, (f"docker{self.docker}", self.store, self.access)))


class Machine:
    """Runs `pinwheel` and `docker` in `repo`, as the set-up's user would."""

    def __init__(self, setup, folder, stack, daemon):
        self.setup, self.folder = setup, folder
        self.home, self.seen_home = folder / "home", folder / "home"
        self.repo = write(self.home / "repo", {".git/keep": ""})
        self.socket = folder / "docker.sock"
        hosts = [PrivateEngine(folder / "engine").host, f"unix://{self.socket}"]
        config = {**(CLASSIC if setup.store == "classic" else {}), **daemon}
        config.update(hosts=hosts, group="nogroup")
        self.engine = _started(stack, folder / "engine", _SUITES[setup.docker], config)
        if setup.access == "socket":  # To the engine, this folder stays empty.
            self.seen_home = folder / "job"
            self.seen_home.mkdir()
        self.docker_config = self.home / ".docker"
        self.use_buildx(Path(self.engine.buildx[0]).resolve())
        self.env = {
            **{
                name: value
                for name, value in os.environ.items()
                if not re.search("DOCKER|BUILDX", name)
            },
            "DOCKER_HOST": hosts[1],
            "DOCKER_CONFIG": str(self.seen_home / ".docker"),
            "HOME": str(self.seen_home),
            "TMPDIR": str(self.seen_home),
            "PATH": f"{Path(self.engine.docker).resolve().parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self.forget()
        if setup.access == "remote":
            self.add_remote_builder(stack)
        elif setup.access == "buildkitd":
            self._add_buildkitd(stack)
        elif setup.access == "container":
            self.add_builder_in_container()
        if setup.builds_elsewhere:
            self.env["BUILDX_BUILDER"] = "far"

    def _add_buildkitd(self, stack):
        address = f"unix://{self.folder}/buildkit.sock"
        argv = [BUILDKITD, f"--addr={address}", f"--root={self.folder}/buildkit"]
        argv += ["--oci-worker-net=host", "--containerd-worker=false"]
        argv += [f"--otel-socket-path={self.folder}/otel.sock"]
        with_runc = {"PATH": str(Path(self.engine.docker).parents[1] / "sbin")}
        stack.callback(stack.enter_context(subprocess.Popen(argv, env=with_runc)).terminate)
        flags = ("--name=far", "--driver=remote", "--bootstrap")
        self.run("docker", "buildx", "create", *flags, address)

    def add_builder_in_container(self):
        root = drivers.image_context(self.engine, self.folder / "builder-image")
        self.run("docker", "buildx", "build", "--builder=default", f"--tag={drivers.IMAGE}", root)
        self.run("docker", "buildx", "create", "--name=far", *drivers.FLAGS, "--bootstrap")

    def add_remote_builder(self, stack, *flags):
        self.far = _started(stack, self.folder / "far", "forky", {})
        address = stack.enter_context(_buildkit_socket(self.far, self.folder / "buildkit.sock"))
        self.run("docker", "buildx", "create", "--name=far", "--driver=remote", *flags, address)

    def use_buildx(self, program):
        file = self.docker_config / "config.json"
        config = json.loads(file.read_text()) if file.exists() else {}
        config["cliPluginsExtraDirs"] = [str(program.parent)]
        write(self.docker_config, {file.name: json.dumps(config)})

    def forget(self):
        """Gives Pinwheel an empty cache."""
        self.env["PINWHEEL_CACHE"] = str(self.seen_home / f"cache-{uuid.uuid4().hex[:8]}")

    def pinwheel(self, *args, **options):
        return self.run(sys.executable, "-m", "pinwheel", *args, **options)

    def run(self, *argv, status=0, group="nogroup", **env):
        argv = [*self._wrapper(group), *map(str, argv)]
        options = {"cwd": self.repo, "env": {**self.env, **env}, "text": True}
        done = subprocess.run(argv, capture_output=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback (most" not in done.stderr, done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    def _wrapper(self, group):
        """Mounts are made in a namespace of the command's own, so the host sees none."""
        if self.setup.access == "socket":
            steps = [
                ["mount", "--bind", self.home, self.seen_home],
                ["cd", self.seen_home / "repo"],
            ]
            last = []
        elif self.setup.access == "user":
            subprocess.run(["chown", "-R", "nobody", self.home], check=True)
            steps = list(_opening(self.folder, [sys.executable, *sys.path, self.engine.docker]))
            ids = pwd.getpwnam("nobody").pw_uid, grp.getgrnam(group).gr_gid
            last = ["setpriv", f"--reuid={ids[0]}", f"--regid={ids[1]}", "--clear-groups"]
        else:
            return []
        lines = [shlex.join(map(str, step)) for step in (*steps, ["exec", *last])]
        return ["unshare", "--mount", "sh", "-ec", "\n".join(lines) + ' "$@"', "sh"]


def _opening(scratch, paths):
    """Commands that let anybody through root's folders, such as the one that holds Python."""
    (scratch / "open").mkdir(exist_ok=True)
    found = [one for path in map(Path, paths) for one in (path.absolute(), path.resolve())]
    folders = {folder for path in found for folder in (path, *path.parents) if folder.is_dir()}
    closed = sorted(folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH)
    # Linux stacks only two overlays, so each lies on the folder as it was before any.
    originals = [scratch / f"closed-{number}" for number in range(len(closed))]
    for folder, original in zip(closed, originals):
        original.mkdir(exist_ok=True)
        yield ["mount", "--bind", folder, original]
    for folder, original in zip(closed, originals):
        yield ["mount", "-toverlay", f"-olowerdir={scratch}/open:{original}", "open", folder]


def _started(stack, folder, suite, config):
    private = stack.enter_context(private_engine(folder, suite, config))
    private.start()
    return private.engine


@contextmanager
def _buildkit_socket(engine, path):
    """Debian has no buildkitd, so the `remote` driver is given that of another engine."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            argv = [*engine.buildx, "dial-stdio", "--progress=quiet"]
            subprocess.run(argv, env=engine.env, stdin=self.request, stdout=self.request)

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            server.shutdown()


@contextmanager
def new_machine(setup, **daemon):
    if setup.docker == 29 and not DOCKERD:
        pytest.skip("needs PINWHEEL_TEST_DOCKERD")
    if setup.access in ("buildkitd", "container") and not BUILDKITD:
        pytest.skip("needs PINWHEEL_TEST_BUILDKITD")
    # pytest's folders are closed to other users, and too long for a socket's name.
    folder = Path(tempfile.mkdtemp(prefix="pinwheel-test-", dir="/tmp"))
    folder.chmod(0o755)
    with ExitStack() as stack:
        stack.callback(disk.remove_tree, folder)
        yield Machine(setup, folder, stack, daemon)
