"""pip and uv, with no configuration of this machine."""

import os
import subprocess
import sys

import uv


def install(installer, index, requirement, target):
    """Returns what the installer said."""
    if installer == "pip":
        command = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]
        command += ["install", "--no-cache-dir", "--no-compile"]
    else:
        command = [uv.find_uv_bin(), "--no-config", "--no-cache", "pip", "install"]
        command += ["--python", sys.executable]
    command += ["--index-url", index, "--target", str(target), requirement]
    env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "HOME": str(target.parent)}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr
