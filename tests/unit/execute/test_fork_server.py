"""A job through the fork server must behave as a process of its own would."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pinwheel.execute import calls
from pinwheel.execute.processes import fork_server
from pinwheel.execute.processes.worker import Request
from pinwheel.execute.run_settings import RunSettings
from support.files import write

JOBS = """
    import os, subprocess, sys

    def describe(session):
        print("noted", file=sys.stderr)
        return os.getcwd(), os.environ.get("WORD"), os.getppid()

    def wait(session):
        child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        print(os.getpid(), child.pid, flush=True)
        child.wait()

    def leave(session, how):
        sys.exit(how)

    def crash(session):
        raise KeyError("a fault of ours")
"""


class Jobs:
    def __init__(self, folder, monkeypatch):
        self.folder, self.server = write(folder, {"forked_jobs.py": JOBS}), fork_server.ForkServer()
        monkeypatch.syspath_prepend(folder)
        self.env = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}

    def start(self, name, *args, python=None, **env):
        job = getattr(__import__("forked_jobs"), name)  # pants: no-infer-dep
        settings = RunSettings(workspace=self.folder, cache_dir=self.folder, logs=self.folder)
        (self.folder / "call").write_bytes(
            pickle.dumps(Request(settings, None, calls.job("", job, *args)))
        )
        argv = [
            *(python or self.server.python(self.env)),
            "-m",
            "pinwheel.execute.processes.worker",
            "call",
        ]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(argv, cwd=self.folder, env={**self.env, **env}, **pipes)

    def describe(self, **options):
        stdout, stderr = self.start("describe", **options).communicate()
        assert stderr == b"noted\n"
        folder, word, parent = pickle.loads(stdout).value
        assert folder == str(self.folder.resolve())
        return word, "forked" if parent != os.getpid() else "anew"


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    jobs = Jobs(tmp_path, monkeypatch)
    yield jobs
    jobs.server.stop()


def ends(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


def test_each_job_has_its_own_folder_environment_and_streams(jobs):
    assert jobs.describe(WORD="caf\u00e9 'x'") == ("caf\u00e9 'x'", "forked")
    assert jobs.describe() == (None, "forked")


@pytest.mark.parametrize(
    "call", [("leave", 75), ("leave", "words"), ("leave", None), ("crash",)], ids=str
)
def test_it_ends_as_a_process_of_its_own_does(jobs, call):
    def ending(python):
        with jobs.start(*call, python=python) as process:
            return process.communicate()[1].splitlines()[-1:], process.returncode

    assert ending(None) == ending([sys.executable])


@pytest.mark.parametrize("victim", ["client", "job"])
def test_a_kill_of_either_end_leaves_nothing_running(jobs, victim):
    with jobs.start("wait") as client:
        job, sleeper = map(int, client.stdout.readline().split())
        os.kill(client.pid if victim == "client" else job, signal.SIGKILL)
        assert client.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert ends(job) and ends(sleeper)


def test_a_dead_server_costs_only_time(jobs):
    python = jobs.server.python(jobs.env)
    jobs.server.process.kill()
    jobs.server.process.wait()
    assert jobs.describe(python=python) == (None, "anew")
    assert jobs.describe() == (None, "forked")


def test_a_folder_too_long_for_a_socket_needs_no_server(jobs, monkeypatch):
    (folder := jobs.folder / ("x" * 120)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    assert jobs.describe() == (None, "anew")
    assert not list(folder.iterdir())


def test_the_server_ends_with_its_starter_and_leaves_no_file(jobs):
    code = (
        "import os; from pinwheel.execute.processes.fork_server import ForkServer; server = ForkServer();"
        "print(server.python(os.environ)[-1], server.process.pid, flush=True); os.kill(os.getpid(), 9)"
    )
    address, pid = subprocess.run(
        [sys.executable, "-c", code], env=jobs.env, capture_output=True, text=True
    ).stdout.split()
    assert ends(pid) and not Path(address).parent.exists()
