"""Programs that Debian lacks, or has only in an older version."""

import shutil
import subprocess

import pytest

from pinwheel import disk


def conda_program(name, version, program=None):
    folder = disk.default_cache() / f"tools/conda-{name}-{version}"
    if not (folder / "bin" / (program or name)).exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"needs micromamba, to install {name}")
        argv = ["micromamba", "create", "-qyp", folder, "-c", "conda-forge", f"{name}={version}"]
        subprocess.run(argv, check=True)
    return folder / "bin" / (program or name)
