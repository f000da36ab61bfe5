"""The private engine, on a second instance so that the shared one keeps running."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pinwheel import disk
from pinwheel.builder import discovery
from pinwheel.builder.private import PrivateEngine
from support.building import Workspace
from support.engines import unavailable
from support.files import write


@pytest.fixture
def private(engine, tmp_path):
    if not discovery.can_be_private():
        unavailable("the private engine needs root on Debian")
    private = PrivateEngine(tmp_path / "cache")
    programs = disk.default_cache() / "engine/programs"
    if programs.exists():  # Only saves the download.
        shutil.copytree(programs, private.home / "programs", symlinks=True)
    yield private
    private.remove()


def test_it_starts_once_survives_a_kill_and_leaves_nothing(private, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: private.start(), range(3))) == [False, False, True]
    workspace = Workspace(tmp_path, private.engine)
    write(workspace.root, {"Dockerfile": "FROM scratch\nCOPY f /", "f": "1"})
    first = workspace.build()

    for victims in ("dockerd", "everything"):
        for pid in private.processes():
            if victims in ("everything", Path(f"/proc/{pid}/comm").read_text().strip()):
                os.kill(pid, signal.SIGKILL)
        assert not private.is_running()
        assert private.start()
        assert workspace.build().identity == first.identity
        assert workspace.built == []
        write(workspace.root, {"f": victims})
        first = workspace.build()
        assert workspace.files(first)["f"][-1] == victims.encode()

    private.remove()
    assert (private.processes(), private.home.exists()) == ([], False)
    assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
