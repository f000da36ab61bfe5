"""A Pants of its own, with its own build root and stores."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support.building import steps_that_ran
from support.files import ROOT, write

# Another Pants to test, as a command that needs no `pants_version` and finds our requirements.
EXECUTABLE = os.environ.get("PINWHEEL_TEST_PANTS") or ROOT / "pants"
# A wheel of ours to test in place of the source.
WHEEL = os.environ.get("PINWHEEL_TEST_WHEEL")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    steps: list

    @property
    def built(self):
        return sorted(re.findall(r"^  built +[\d.]+ s  (.*)", self.stderr, re.MULTILINE))

    @property
    def error(self):
        assert self.status != 0, self.stderr
        assert self.stderr.count("[ERROR]") == 1, self.stderr
        assert "Traceback (most recent call last)" not in self.stderr, self.stderr
        return self.stderr.partition("[ERROR]")[2]


def copy_recipes(root):
    """This repository's own targets, without its Python code."""
    for folder in ("3rdparty", "docker", "src/hip", "tests/images"):
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("python"))
    (stages,) = re.findall(r"^dockerfile_stages\(.*?^\)", (ROOT / "BUILD").read_text(), re.M | re.S)
    return write(root, {"BUILD": stages})


class Pants:
    def __init__(self, root, state, env, daemon=True):
        self.root, self.state, self.daemon = Path(root), Path(state), daemon
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PANTS", "PEX", "PYTHON"))}
        self.env = {**kept, **env}
        self.logs = self.root / ".pants.d/pinwheel"

    def configure(self, extra="", cache=None, **options):
        """`extra` continues the [pinwheel] table, and `options` are global ones."""
        options = {"backend_packages": ["pinwheel_pants"], **options}
        code = self.state / "wheel" if WHEEL else ROOT / "src/python"
        if not code.exists():
            with zipfile.ZipFile(WHEEL) as wheel:
                wheel.extractall(code)
        settings = f"""
            [GLOBAL]
            pythonpath = [{json.dumps(str(code))}]
            pantsd = {json.dumps(self.daemon)}
            pants_workdir = "%(buildroot)s/.pants.d"
            local_store_dir = {json.dumps(str(self.state / "pants"))}
            {"".join(f"{name} = {json.dumps(value)}{chr(10)}" for name, value in options.items())}
            [anonymous-telemetry]
            enabled = false
            [python]
            pip_version = "latest"
            interpreter_constraints = [">=3.9"]
            [python-bootstrap]
            search_path = [{json.dumps(os.path.realpath(sys.executable))}]
            [subprocess-environment]
            env_vars.add = ["SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT"]
            [pinwheel]
            cache_dir = {json.dumps(str(cache or self.state / "pinwheel"))}
            {extra}
        """
        write(
            self.root,
            {
                "pants.toml": re.sub(r"(?m)^ +", "", settings),
                ".gitignore": ".pants.d\n.pids\ndist\n",
            },
        )
        return self

    def start(self, *args, **env):
        shutil.rmtree(self.logs, ignore_errors=True)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [EXECUTABLE, *args]
        return subprocess.Popen(argv, cwd=self.root, env={**self.env, **env}, text=True, **pipes)

    def attempt(self, *args, stdin="", **env):
        with self.start(*args, **env) as process:
            stdout, stderr = process.communicate(stdin)
        return Outcome(process.returncode, stdout, stderr, steps_that_ran(self.logs))

    def __call__(self, *args, **options):
        outcome = self.attempt(*args, **options)
        assert outcome.status == 0, outcome.stdout + outcome.stderr
        return outcome

    def digest(self, name):
        return json.loads((self.root / "dist" / f"{name}.image.json").read_text())["digest"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        places = (".pids", ".pants.d/pids")
        for file in (f for place in places for f in self.root.glob(f"{place}/*/pantsd/pid")):
            with suppress(ProcessLookupError):
                os.kill(int(file.read_text()), signal.SIGKILL)
