"""GitHub's workflows under `act`, with each job on this machine as a new runner.

The actions that `act` would download have stand-ins here, which call this module as a program.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

from support.conda import conda_program
from support.engines import engine_at
from support.files import git, write

_INPUTS = {
    "actions/checkout@v4": ("fetch-depth", "persist-credentials"),
    "actions/setup-python@v5": ("python-version",),
    "actions/upload-artifact@v4": ("name", "path", "include-hidden-files", "if-no-files-found"),
    "actions/download-artifact@v4": ("name",),
    "sigstore/cosign-installer@v4.0.0": (),
}
RUNNERS = ("ubuntu-24.04", "release-runner", "nightly-runner", "pull-request-runner")


@dataclass
class Run:
    jobs: dict  # By name, all that each printed.
    artifacts: Path

    @property
    def built(self):
        """By job, the stages that Pants' summary says it built."""
        pattern = r"(?m)^  built +[\d. a-z]+?  //:\w+#(\S+)"
        found = {job: re.findall(pattern, text) for job, text in self.jobs.items()}
        return {job: stages for job, stages in found.items() if stages}


class Act:
    def __init__(self, home, repository, env, variables):
        self.home, self.repository, self.env, self.variables = home, repository, env, variables
        for action, inputs in _INPUTS.items():
            given = {
                f"WITH_{one.replace('-', '_').upper()}": f"${{{{ inputs.{one} }}}}"
                for one in inputs
            }
            step = {
                "shell": "bash",
                "env": {**given, "PYTHONPATH": os.pathsep.join(sys.path)},
                "run": f"'{sys.executable}' -m support.act {_name(action)}",
            }
            text = {
                "name": action,
                "inputs": {one: {"default": ""} for one in inputs},
                "runs": {"using": "composite", "steps": [step]},
            }
            write(home / "actions" / _name(action), {"action.yml": json.dumps(text)})
        write(home, {"bin/gh": f'#!/bin/sh\nfor file; do :; done\ncp "$file" "{home}/comment"\n'})
        (home / "bin/gh").chmod(0o755)

    def run(self, workflow, event_name, event, secrets):
        folder = write(self.home / uuid.uuid4().hex[:6], {"event.json": json.dumps(event)})
        (artifacts := folder / "artifacts").mkdir()
        own = {
            "STAND_IN_FOLDER": folder,
            "STAND_IN_REPOSITORY": self.repository,
            "STAND_IN_COMMIT": git(self.repository, "rev-parse", "HEAD"),
            **dict.fromkeys(("PANTS_COLORS", "PANTS_DYNAMIC_UI"), "false"),
        }
        argv = [
            *(conda_program("act", "0.2"), event_name, f"--workflows=.github/workflows/{workflow}"),
            *(f"--eventpath={folder}/event.json", f"--action-cache-path={folder}/act", "--json"),
            *("--no-skip-checkout", "--no-cache-server", "--container-daemon-socket=-"),
            *(
                "--action-offline-mode",
                "--use-new-action-cache",
                "--artifact-server-addr=127.0.0.1",
            ),
            *(f"--platform={label}=-self-hosted" for label in RUNNERS),
            *(f"--local-repository={one}={self.home}/actions/{_name(one)}" for one in _INPUTS),
            *(f"--env={name}={value}" for name, value in {**self.env, **own}.items()),
            *(f"--var={name}={value}" for name, value in self.variables.items()),
            *(
                f"--secret={name}={value}"
                for name, value in {"GITHUB_TOKEN": "no-token", **secrets}.items()
            ),
        ]
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PANTS", "PEX", "PYTHON"))}
        env.update(ACT_DISABLE_VERSION_CHECK="1", PATH=f"{self.home}/bin:{env['PATH']}")
        try:
            with (folder / "act.log").open("w") as log:
                done = subprocess.run(argv, cwd=self.repository, env=env, stdout=log, stderr=log)
        finally:
            for runner in folder.glob("runner-*"):
                _remove(runner)
        jobs = _by_job((folder / "act.log").read_text())
        failed = [f"{job}:\n{text[-4000:]}" for job, text in jobs.items() if "Job failed" in text]
        assert not done.returncode and not failed, "\n".join(failed) or jobs[""]
        return Run(jobs, artifacts)


def _name(action):
    return action.partition("/")[2].partition("@")[0]


def _by_job(log):
    jobs = {"": ""}
    for line in log.splitlines():
        entry = json.loads(line) if line.startswith("{") else {"msg": line}
        name = entry.get("job", "").strip()
        jobs[name] = jobs.get(name, "") + entry["msg"].rstrip("\n") + "\n"
    return jobs


def _remove(runner):
    engine_at(runner / "docker").remove()
    shutil.rmtree(runner, ignore_errors=True)


def _checkout(folder):
    """It comes first in each job, so it also makes the runner: an empty engine and empty caches."""
    assert os.environ["GITHUB_API_URL"].startswith("http://127.0.0.1:")
    git(".", "init", "--quiet")
    depth = f"--depth={os.environ['WITH_FETCH_DEPTH'] or 1}"
    git(".", "fetch", depth, os.environ["STAND_IN_REPOSITORY"], os.environ["STAND_IN_COMMIT"])
    git(".", "checkout", "--quiet", "FETCH_HEAD")
    runner = folder / f"runner-{uuid.uuid4().hex[:6]}"
    (private := engine_at(runner / "docker")).start()
    env = {
        "STAND_IN_RUNNER": runner,
        "DOCKER_HOST": private.host,
        "PANTS_LOCAL_STORE_DIR": runner / "pants",
        "PANTS_PINWHEEL_CACHE_DIR": runner / "pinwheel",
        "PANTS_PANTSD": "false",
    }
    with open(os.environ["GITHUB_ENV"], "a") as file:
        file.writelines(f"{name}={value}\n" for name, value in env.items())
    with open(os.environ["GITHUB_PATH"], "a") as file:
        file.write(f"{private.command_folder()}\n")


def _upload(folder):
    """As GitHub, it refuses a name twice, and starts at the folder that all paths have in common."""
    name, paths = os.environ["WITH_NAME"], os.environ["WITH_PATH"].split()
    (artifact := folder / "artifacts" / name).mkdir()
    for path in filter(os.path.exists, paths):
        place = artifact / os.path.relpath(path, os.path.commonpath(paths) or ".")
        place.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if os.path.isdir(path) else shutil.copy)(path, place)
    if name.startswith("logs-"):  # The last step of each job.
        _remove(Path(os.environ["STAND_IN_RUNNER"]))


def _download(folder):
    shutil.copytree(folder / "artifacts" / os.environ["WITH_NAME"], ".", dirs_exist_ok=True)


if __name__ == "__main__":
    stand_ins = {"checkout": _checkout, "upload-artifact": _upload, "download-artifact": _download}
    if stand_in := stand_ins.get(sys.argv[1]):  # This machine has Python, and nothing is signed.
        stand_in(Path(os.environ["STAND_IN_FOLDER"]))
