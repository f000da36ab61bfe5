"""Fixtures and Dockerfiles for the tests of locks."""

import pytest

from support.locking import INSTALLER, Project, make_installer
from support.package_servers import Packages
from support.servers import serve_folder

__all__ = ["installer", "packages", "project", "repository"]

SOURCE = "RUN echo 'deb [trusted=yes] URL/apt stable main' > /etc/apt/sources.list"
PIP = "pip install --no-cache-dir --index-url URL/simple"
BOTH = f"""
    FROM {INSTALLER} AS app
    {SOURCE}
    RUN apt-get update && apt-get install -y tool && rm -rf /var/lib/apt/lists/*
    RUN {PIP} alpha
"""
VERSIONS = "cat /usr/share/libtool; python3 -c 'import beta; print(\"\", beta.VERSION)'"
FILES = {"files/a+b.txt": "first", "files/tool.sh": "touch ran", "files/folder/index.html": "page"}
EPOCH = "--build-arg=SOURCE_DATE_EPOCH=1000000000"


@pytest.fixture(scope="module")
def installer(engine, tmp_path_factory):
    if engine.network != "host":
        pytest.skip("the engine's builds cannot reach loopback")
    make_installer(engine, tmp_path_factory.mktemp("installer"))


@pytest.fixture
def packages(tmp_path):
    (tmp_path / "served").mkdir()
    with serve_folder(tmp_path / "served") as url:
        served = Packages(tmp_path / "served", url)
        served.old = [served.deb("libtool", "1.0~rc+1"), served.wheel("beta", "1.0")]
        served.deb("tool", "1.0", Depends="libtool")
        served.wheel("alpha", "1.0", ["beta"])
        yield served


@pytest.fixture
def project(installer, engine, docker_env, packages, tmp_path):
    return Project(tmp_path, engine, docker_env, packages)


@pytest.fixture
def repository(team, store, docker_env):
    team.registry.log_in(docker_env["DOCKER_CONFIG"])
    return store["shared_store"]


def release_newer(packages):
    packages.deb("libtool", "2.0")
    packages.wheel("beta", "2.0")
