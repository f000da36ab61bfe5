"""This repository's locked flavors, on machines that share nothing but an archive."""

import hashlib
import json
import os
import re
import subprocess

import pytest

from pinwheel import disk
from support.engines import private_engine
from support.nested import EXECUTABLE, Pants
from support.slow import full

pytestmark = full

TARGETS = ("docker:transfer", "docker:rocm-probe")
# A network namespace that has loopback and nothing else.
NO_ROUTE = (
    *("unshare", "--net", "python3", "-c"),
    """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
assert len(open("/proc/net/route").readlines()) <= 1
os.execv(sys.argv[1], sys.argv[1:])
""",
)


@pytest.fixture(autouse=True)
def _programs(engine):
    """The shared engine has fetched Docker, which each machine is taken to have."""


def run(pants, *arguments, start=()):
    flags = ("--no-pantsd", "--pinwheel-engine=private", "--pinwheel-offline")
    argv = [*start, str(EXECUTABLE), *flags, *arguments]
    done = subprocess.run(argv, cwd=pants.root, env=pants.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def on_new_machine(home, *goals, start=(), file_time=None):
    """Gives the digests of the images and the hash of the wheel."""
    with private_engine(home / "cache"):
        pants = Pants.in_repository(home, {}, home / "cache")
        for file in pants.root.rglob("*") if file_time else ():
            os.utime(file, (file_time, file_time))
        for goal in goals:
            run(pants, *goal, *TARGETS, start=start)
    dist = pants.root / "dist"
    found = {file.name: json.loads(file.read_text())["digest"] for file in dist.glob("*.json")}
    return found | {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in dist.glob("*.whl")}


def test_three_machines_agree_and_one_has_only_the_archive(tmp_path):
    archive = tmp_path / "archive"
    first = on_new_machine(tmp_path / "a", ["package"], ["pinwheel-archive", f"--to={archive}"])
    assert len(first) == 3
    from_archive = [f"--pinwheel-archive={archive}", "package"]
    assert (
        on_new_machine(tmp_path / "far/away", from_archive, start=NO_ROUTE, file_time=2e9) == first
    )
    # This one makes the base itself, which the last took from the archive.
    assert on_new_machine(tmp_path / "old", ["package"], file_time=1e9) == first
    print(first)


def test_sglang_builds_from_an_archive_with_no_network_and_passes(tmp_path):
    archive, flavor = tmp_path / "archive", "--pinwheel-flavors=debian724-sglang"
    writer = Pants.in_repository(tmp_path / "writer", {}, disk.default_cache())
    run(writer, flavor, "pinwheel-archive", f"--to={archive}", "docker:sglang-cpu")

    with private_engine(tmp_path / "cache"):
        pants = Pants.in_repository(tmp_path, {}, tmp_path / "cache")
        given = (flavor, f"--pinwheel-archive={archive}")
        run(pants, *given, "package", "docker:sglang-cpu", start=NO_ROUTE)
        # Pinwheel needs the network for pytest's wheels. The engine still has none.
        said = run(pants, *given, "test", "tests/images:")
    passed = re.findall(r"(?m)^✓ \S+#(\w+)\.py/debian724-sglang/(\w+) succeeded", said)
    assert {("test_sglang_cpu", "gfx942"), ("test_sglang_cpu", "gfx950")} <= set(passed), said
