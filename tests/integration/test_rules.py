"""Tests that import Pants, and so run in the environment that the launcher installs."""

import os
import subprocess

import pytest

from support.files import ROOT


@pytest.fixture(scope="module")
def python():
    install = (
        'root=$0; source "$root/build-support/environments.sh"; environment pants; echo $installed'
    )
    folder = subprocess.check_output(["bash", "-ec", install, ROOT], text=True).strip()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PANTS", "PEX", "PYTEST"))}
    env = {**kept, "PYTHONPATH": str(ROOT / "src/python")}

    def run(*args):
        argv = [f"{folder}/bin/python", *args]
        done = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_rules(python):
    said = python("-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", "tests/rules")
    assert " passed" in said
