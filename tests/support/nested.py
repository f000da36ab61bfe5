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

from support import drivers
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
        return sorted(re.findall(r"^  built +[\d. a-z]+?  (.*)", self.stderr, re.MULTILINE))

    @property
    def error(self):
        assert self.status != 0, self.stderr
        assert self.stderr.count("[ERROR]") == 1, self.stderr
        # A failed step's output is quoted after a bar, and may hold a traceback of its own.
        own = [line for line in self.stderr.splitlines() if not line.lstrip().startswith("| ")]
        assert "Traceback (most recent call last)" not in "\n".join(own), self.stderr
        return self.stderr.partition("[ERROR]")[2]


def copy_repository(root):
    """This repository, with its own pants.toml, and every target but the tests of Pinwheel."""
    folders = (".github", "3rdparty", "build-push", "build-support", "docker", "docs", "src")
    for folder in (*folders, "tests/images"):
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = (".gitignore", "BUILD", "README.md", "action.yml", "pants", "pants.toml")
    for file in (*files, "pyproject.toml"):
        shutil.copy(ROOT / file, root / file)
    return root


class Pants:
    def __init__(self, root, state, env, daemon=True):
        self.root, self.state, self.daemon = Path(root), Path(state), daemon
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PANTS", "PEX", "PYTHON"))}
        self.env = {**kept, **env}
        self.logs = self.root / ".pants.d/pinwheel"

    def configure(self, extra="", cache=None, **options):
        """`extra` continues the [pinwheel] table, and `options` are global ones."""
        options = {"backend_packages": ["pinwheel_pants"], **options}
        code = self._unpacked_wheel() if WHEEL else ROOT / "src/python"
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
            registry_patience = 0.5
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

    @classmethod
    def in_repository(cls, home, env, cache=None):
        """In a copy of this repository. Only the stores differ from what a user of it has."""
        pants = cls(copy_repository(home / "repo"), home / "state", env)
        pants.env.update(
            PANTS_LOCAL_STORE_DIR=str(pants.state / "pants"),
            PANTS_PINWHEEL_CACHE_DIR=str(cache or pants.state / "pinwheel"),
        )
        if WHEEL:
            pants.env["PANTS_PYTHONPATH"] = json.dumps([str(pants._unpacked_wheel())])
        if EXECUTABLE != ROOT / "pants":  # It lacks what our launcher sets, and is not 2.17.
            pants.env["PINWHEEL_PYTHON"] = os.path.realpath(sys.executable)
            pants.env["PINWHEEL_CERTIFICATES"] = os.environ.get("SSL_CERT_FILE", os.devnull)
            settings = pants.root / "pants.toml"
            only_217 = r"(?m)^(pants_version|use_rust_parser) .*"
            settings.write_text(re.sub(only_217, "", settings.read_text()))
        return pants

    def _unpacked_wheel(self):
        code = self.state / "wheel"
        if not code.exists():
            with zipfile.ZipFile(WHEEL) as wheel:
                wheel.extractall(code)
        return code

    def start(self, *args, **env):
        shutil.rmtree(self.logs, ignore_errors=True)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [EXECUTABLE, *args]
        if name := drivers.builder_beside(self.env.get("DOCKER_HOST")):
            chooses = "builders" in (self.root / "pants.toml").read_text()
            env = {**({} if chooses else {"PANTS_PINWHEEL_BUILDERS": str({name: 2})}), **env}
            env["BUILDX_CONFIG"] = os.environ["BUILDX_CONFIG"]
        return subprocess.Popen(argv, cwd=self.root, env={**self.env, **env}, text=True, **pipes)

    def attempt(self, *args, stdin="", **env):
        with self.start(*args, **env) as process:
            stdout, stderr = process.communicate(stdin)
        drivers.check_builder_was_used(stderr)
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
