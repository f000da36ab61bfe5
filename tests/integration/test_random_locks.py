"""Random repositories, indexes and channels: a locked image has the files that Docker's has.

PINWHEEL_LOCK_CASES is the number of cases for each package manager.
"""

import os
import re
from random import Random

import pytest

from support.building import plain_build
from support.conda import conda_image
from support.engines import PYTHON
from support.files import write
from support.locking import Project
from support.package_servers import Packages
from support.random_packages import apt_case, conda_case, python_case
from support.servers import serve_folder
from support.slow import IS_FULL, full

CASES = int(os.environ.get("PINWHEEL_LOCK_CASES", 5 if IS_FULL else 3))
# To share a stage saves time, and gives namesakes from one case to the next.
IN_ONE_STAGE = 10

PIP = "/tools/bin/python -m pip install --no-compile"
CONDA = "CONDA_NUMBER_CHANNEL_NOTICES=0 CONDA_SSL_VERIFY=false"
MANAGERS = {
    "apt": (apt_case, "", None),
    "pip 22.0": (python_case, PIP, "old-pip"),
    "pip": (python_case, PIP, "installers"),
    "uv": (python_case, "/tools/bin/uv pip install --python /tools/bin/python", "installers"),
    "micromamba": (conda_case, "/tools/bin/micromamba", "installers"),
    "conda": (conda_case, "/tools/bin/python -m conda", "installers"),
}
# These tell when and by which command something was installed.
NOTES = re.compile(r"conda-meta/|/RECORD$|/uv_cache\.json$")


@pytest.fixture(scope="module")
def images(engine):
    if engine.network != "host":
        pytest.skip("the engine's builds cannot reach loopback")
    return {}


@pytest.mark.parametrize("first", range(0, CASES, IN_ONE_STAGE))
@pytest.mark.parametrize(
    "manager", [name if name == "apt" else pytest.param(name, marks=full) for name in MANAGERS]
)
def test_a_locked_image_has_dockers_files(images, engine, docker_env, tmp_path, manager, first):
    make, installer, tools = MANAGERS[manager]
    if tools and tools not in images:
        images[tools] = conda_image(engine, tools)
    mount = f"--mount=from={images[tools]},target=/tools " if tools else ""
    (served := tmp_path / "served").mkdir()
    with serve_folder(served) as url:
        lines = [
            f"FROM {PYTHON} AS app",
            f"ENV CONDA_CHANNEL_ALIAS={url} MAMBA_CHANNEL_ALIAS={url} {CONDA}",
        ]
        seeds = range(first, min(first + IN_ONE_STAGE, CASES))
        for seed in seeds:
            case = f"case{seed}"
            command = make(
                Random(f"{manager} {seed}"), case, served / case, f"{url}/{case}", installer
            )
            # A case can have no solution, and must then have none under its lock either.
            lines.append(f"RUN {mount}{command} || touch /opt/{case}-failed")
        project = Project(tmp_path, engine, docker_env, Packages(served, url))
        project.write("\n".join([*lines, "FROM scratch", "COPY --from=app /opt /"]))
        theirs = plain_build(engine, project.root, "--no-cache")
        failed = [path for path in theirs if path.endswith("-failed")]
        assert len(failed) <= len(seeds) // 2, "too few cases install anything"

        said = project.lock().stderr
        assert not project.locked["open"], said
        project.forget()
        project.build("--offline")
    ours = plain_build(engine, write(tmp_path / "export", {"Dockerfile": f"FROM {project.image}"}))
    assert sorted(ours) == sorted(theirs)
    assert [path for path in ours if ours[path] != theirs[path] and not NOTES.search(path)] == []
    print(f"{len(seeds)} cases, of which {len(failed)} have no solution")
