"""Builders of buildx's `docker-container` driver, from a buildkitd that was built by hand."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from pinwheel import disk
from support.files import write

# The path of that buildkitd, with buildctl beside it.
BUILDKITD = os.environ.get("PINWHEEL_TEST_BUILDKITD")
# With it, Pinwheel builds on such a builder wherever a test chooses none. Docker, the oracle, does not.
ON_DRIVER = os.environ.get("PINWHEEL_TEST_DRIVER") == "docker-container"

IMAGE = "localhost/buildkit"
FLAGS = ("--driver=docker-container", f"--driver-opt=image={IMAGE}", "--driver-opt=network=host")
_hosts = []  # The engine that runs the builders of all engines, which tests may empty or kill.


def own_builder_only(reason):
    return pytest.mark.skipif(ON_DRIVER, reason=f"another builder {reason}")


def image_context(engine, root, base=""):
    """Writes the context of a builder's image: buildkitd, buildctl and the engine's runc.

    A `base` must have libseccomp. With none, the image gets the host's libraries, and has no git.
    """
    runc = (Path(engine.docker).parents[1] / "sbin/runc").resolve()
    programs = [Path(BUILDKITD), Path(BUILDKITD).with_name("buildctl"), runc]
    linked = "" if base else subprocess.check_output(["ldd", runc], text=True)
    files = {one[1:]: one for one in re.findall(r"/\S+", linked)}
    for path, source in {**files, **{f"usr/bin/{one.name}": one for one in programs}}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path)
    dockerfile = f'FROM {base or "scratch"}\nCOPY . /\nENTRYPOINT ["buildkitd"]'
    return write(root, {"tmp/keep": "", "Dockerfile": dockerfile})


def host_builders_on(engine, base):
    _hosts[:] = [engine]
    os.environ["BUILDX_CONFIG"] = engine.env["BUILDX_CONFIG"]
    with disk.locked(_lock()), tempfile.TemporaryDirectory() as folder:
        if not engine.image(IMAGE):
            _buildx("build", f"--tag={IMAGE}", image_context(engine, Path(folder), base))


def builder_beside(docker_host):
    """The name of the builder that stands in for this engine's own. Empty without the variable."""
    if not (ON_DRIVER and _hosts and docker_host):
        return ""
    with disk.locked(_lock()):
        if not _exists(docker_host):
            allowed = "--buildkitd-flags=--allow-insecure-entitlement=network.host"
            _buildx("create", f"--name={_name(docker_host)}", *FLAGS, allowed, "--bootstrap")
    return _name(docker_host)


def builders_beside(engine, limit=2):
    """The same as a value of `[pinwheel].builders`."""
    name = builder_beside(engine.env.get("DOCKER_HOST"))
    return {name: limit} if name else {}


def prune_builder_beside(engine, which="--all"):
    if _exists(host := engine.env.get("DOCKER_HOST")):
        _buildx("prune", f"--builder={_name(host)}", "--force", which)


def remove_builder_beside(docker_host):
    if _exists(docker_host):
        _buildx("rm", "--force", _name(docker_host))


def check_builder_was_used(said):
    """Pinwheel builds on its own engine if a builder fails, which would hide every fault here."""
    assert not (ON_DRIVER and re.search(r"The builder beside-\w+ failed", said)), said


def _name(docker_host):
    return "beside-" + hashlib.sha256(docker_host.encode()).hexdigest()[:8]


def _config():
    return Path(_hosts[0].env["BUILDX_CONFIG"])


def _lock():
    return _config().with_name("builders.lock")


def _exists(docker_host):
    return bool(_hosts and docker_host) and (_config() / "instances" / _name(docker_host)).exists()


def _buildx(*args):
    done = _hosts[0].attempt_buildx(*map(str, args))
    assert done.returncode == 0, done.stderr
