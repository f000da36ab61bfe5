"""What every tool in a benchmark runs on: a registry, a pin's repository, and empty runners."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pinwheel import disk
from pinwheel.engine.private import PrivateEngine
from support.registry import Registry  # type: ignore[import-not-found]

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Sample:
    seconds: float
    runs: int
    tests: int
    pulled: int  # Bytes of blobs of more than 100 kB, which leaves out configurations.
    step_seconds: float  # The processor time of RUNs and tests.
    engine_seconds: float  # For how long the engine had a request to work on.
    daemon_seconds: float  # The processor time of dockerd and containerd.
    busy_seconds: float  # That of the whole machine.


def write(root: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def newer_buildx() -> Path:
    """Debian's is too old for the tuned bake file."""
    prefix = disk.default_cache() / "tools" / "buildx"
    if not prefix.exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
        subprocess.run(
            [*create, "--override-channels", "-c", "conda-forge", "docker-buildx"], check=True
        )
    return next(path for path in prefix.rglob("docker-buildx") if os.access(path, os.X_OK))


def busy_seconds() -> float:
    """The processor time that the whole machine has used."""
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def daemon_seconds() -> float:
    """The processor time that all engines have used, without their containers."""
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, fields = file.read_text().partition("(")[2].rpartition(")")
            if name in ("dockerd", "containerd"):
                ticks += sum(map(int, fields.split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def wait_until_idle(seconds: float = 20) -> None:
    """An engine collects its garbage after a build, and the next sample must not pay for that."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        before = busy_seconds()
        time.sleep(1)  # Also lets pantsd see an edit, as it would a person's.
        if busy_seconds() - before < 0.1:
            return


def container_seconds() -> float:
    """The processor time that all containers have had, those of RUNs too."""
    if (usage := Path("/sys/fs/cgroup/cpuacct/docker/cpuacct.usage")).exists():
        return int(usage.read_text()) / 1e9
    if (usage := Path("/sys/fs/cgroup/docker/cpu.stat")).exists():
        return int(usage.read_text().split()[1]) / 1e6
    return 0


@contextmanager
def engine_clock(socket: str) -> Iterator[list[float]]:
    """Gives the spans of time in which a program was connected to an engine's socket.

    What is left of a run is all that a faster client could save, without asking for less.
    """
    spans: list[float] = []
    has_ended = threading.Event()

    def watch() -> None:
        last = time.perf_counter()
        while not has_ended.wait(0.02):
            now = time.perf_counter()
            # One line is that of the socket which listens.
            if Path("/proc/net/unix").read_text().count(f" {socket}\n") > 1:
                spans.append(now - last)
            last = now

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield spans
    finally:
        has_ended.set()
        watcher.join()


def comparison(results: Mapping[tuple[str, str], Sequence[Sample]]) -> str:
    """By case and tool. The first of the two tools is Pinwheel."""
    tools = list(dict.fromkeys(tool for _, tool in results))
    lines = [f"| Case | {' | '.join(tools)} | Ratio | Engine alone | Runs |", "|---" * 6 + "|"]
    for case in dict.fromkeys(case for case, _ in results):
        samples = [results[case, tool] for tool in tools]
        ours, theirs = (statistics.median(one.seconds for one in own) for own in samples)
        engine = statistics.median(one.engine_seconds for one in samples[0])
        ratios = (f"{seconds / theirs:.2f}" for seconds in (ours, engine))
        cells = (f"{ours:.2f} s", f"{theirs:.2f} s", *ratios, str(len(samples[0])))
        lines.append(f"| {' | '.join((case, *cells))} |")
    return "\n".join(lines)


class Runner:
    """A machine with an engine of its own, and nothing in it."""

    def __init__(self, home: Path, private: PrivateEngine) -> None:
        self.home, self.root, self.engine = home, home / "checkout", private.engine
        self.output = ""
        plugins = {"cliPluginsExtraDirs": [str(newer_buildx().parent)]}
        write(home, {"docker/config.json": json.dumps(plugins), "checkout/.keep": ""})
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PANTS", "PYTHON"))}
        # One path for all, as on the runners of one CI. It is in the key of the pytest PEX.
        programs = Path(private.engine.docker).parent.resolve()
        self.env = {
            **kept,
            "DOCKER_HOST": private.host,
            "DOCKER_CONFIG": str(home / "docker"),
            "PATH": f"{programs}:{os.environ['PATH']}",
        }

    def run(self, *argv: str | Path) -> str:
        result = subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True, text=True)
        if re.search(
            r"parent snapshot \S+ does not exist|content digest \S+ not found", result.stderr
        ):
            self.output += result.stderr  # Two calls collided in containerd, so a user retries.
            return self.run(*argv)
        if result.returncode:
            sys.exit(f"{argv} failed:\n{(result.stdout + result.stderr)[-3000:]}")
        self.output += result.stdout + result.stderr
        return result.stdout

    def configure_pants(self, backend: str, extra: str) -> None:
        settings = f"""\
[GLOBAL]
pants_version = "2.17.1"
pythonpath = ["{ROOT}/src/python"]
backend_packages = ["{backend}"]
local_store_dir = "{self.home}/pants"
named_caches_dir = "{self.home}/named"
# A sleep takes no core, and bake has no limit either.
process_execution_local_parallelism = 16
rule_threads_max = 32
{extra}
[anonymous-telemetry]
enabled = false
[python]
interpreter_constraints = ["==3.9.*"]
pip_version = "latest"
[python-bootstrap]
search_path = ["%(env.PINWHEEL_PYTHON)s"]
[subprocess-environment]
env_vars.add = ["SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT"]
"""
        write(self.root, {"pants.toml": settings})

    def pantsd(self) -> list[int]:
        return [int(file.read_text()) for file in self.root.glob(".pids/*/pantsd/pid")]


class Bench:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self._server = stack.enter_context(Registry(folder / "registry"))
        self.registry: str = self._server.host
        # The tags and links of all repositories. Without its link, a repository lacks a blob.
        self.repositories = folder / "registry/data/docker/registry/v2/repositories"
        self.pin = folder / "mori"
        subprocess.run(["git", "init", "--quiet", self.pin], check=True)

    def new_commit(self) -> str:
        write(self.pin, {"n": uuid.uuid4().hex})
        git = ["git", "-C", str(self.pin), "-c", "user.name=B", "-c", "user.email=b@example.com"]
        subprocess.run([*git, "add", "n"], check=True)
        subprocess.run([*git, "commit", "--quiet", "--message=bump"], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def content(self, commit: str) -> str:
        return subprocess.check_output(["git", "-C", self.pin, "show", f"{commit}:n"], text=True)

    @contextmanager
    def runner(self) -> Iterator[Runner]:
        home = self.folder / uuid.uuid4().hex[:8]
        private = PrivateEngine(home / "engine")
        if (programs := disk.default_cache() / "engine/programs").exists():
            private.home.mkdir(parents=True)
            (private.home / "programs").symlink_to(programs)
        private.start()
        runner = Runner(home, private)
        try:
            yield runner
        finally:
            for pid in runner.pantsd():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            private.remove()
            disk.remove_tree(home)

    @contextmanager
    def measuring(self, runner: Runner, samples: list[Sample]) -> Iterator[None]:
        logs = runner.root / ".pants.d/pinwheel"
        shutil.rmtree(logs, ignore_errors=True)
        wait_until_idle()
        self._server.requests()
        clocks = (container_seconds, daemon_seconds, busy_seconds)
        before = [clock() for clock in clocks]
        runner.output, began, started = "", time.time(), time.perf_counter()
        with engine_clock(runner.env["DOCKER_HOST"].removeprefix("unix://")) as spans:
            yield
        seconds = time.perf_counter() - started
        used, daemons, busy = (clock() - start for clock, start in zip(clocks, before))
        text = runner.output + "".join(path.read_text() for path in logs.glob("*.log"))
        # Each test is one container, and a RUN is none.
        span = (f"--since={began}", f"--until={time.time()}")
        tests = runner.run("docker", "events", *span, "--filter=event=start").count("\n")
        sizes = (size for _, path, _, size in self._server.requests() if "/blobs/" in path)
        runs = len(re.findall(r"^#\d+ [\d.]+ RAN ", text, re.MULTILINE))
        pulled = sum(size for size in sizes if size > 100_000)
        samples.append(Sample(seconds, runs, tests, pulled, used, sum(spans), daemons, busy))
