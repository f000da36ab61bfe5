"""The private engine, on a second instance so that the shared one keeps running."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest

from support.building import Workspace
from support.engines import private_engine
from support.files import write
from support.processes import kill_daemon


@pytest.fixture
def private(engine, tmp_path):
    (tmp_path / "cache").mkdir()  # So it lies on the real disk.
    with private_engine(tmp_path / "cache") as private:
        yield private


def test_it_starts_once_survives_a_kill_and_leaves_nothing(private, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: private.start(), range(3))) == [False, False, True]
    workspace = Workspace(tmp_path, private.engine)
    write(workspace.root, {"Dockerfile": "FROM scratch\nCOPY f /", "f": "1"})
    first = workspace.build()
    script = f'eval "$("$0" -m pinwheel engine env)" && docker build -q {workspace.root}'
    env = {"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path)}
    env["PINWHEEL_CACHE"] = str(tmp_path / "cache")
    subprocess.run(
        ["sh", "-c", script + " --provenance=false", sys.executable], env=env, check=True
    )

    for victims in ("dockerd", "everything"):
        kill_daemon(private, everything=victims == "everything")
        assert not private.is_running()
        assert private.start()
        assert workspace.build().identity == first.identity
        assert workspace.built == []
        write(workspace.root, {"f": victims})
        first = workspace.build()
        assert workspace.files(first)["f"][-1] == victims.encode()

    def delete_some_and_die(folder):
        if (data := folder / "data/buildkit").exists():
            shutil.rmtree(data)
            raise KeyboardInterrupt
        shutil.rmtree(folder, ignore_errors=True)

    with patch("pinwheel.disk.remove_tree", delete_some_and_die), pytest.raises(KeyboardInterrupt):
        private.remove()
    assert not private.home.exists()

    private.remove()
    assert private.processes() == []
    assert not [path for path in private.home.parent.glob("engine*") if path.is_dir()]
    assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
