import uuid

import pytest

from support.building import Workspace
from support.engines import as_users_docker, shared_engine


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    return shared_engine(tmp_path_factory.mktemp("bases"))


@pytest.fixture(scope="session")
def docker_env(engine, tmp_path_factory):
    return as_users_docker(engine, tmp_path_factory.mktemp("docker"))


@pytest.fixture
def workspace(engine, tmp_path):
    return Workspace(tmp_path, engine)


@pytest.fixture
def nonce():
    """In a Dockerfile, keeps BuildKit's own cache from answering for an earlier test."""
    return uuid.uuid4().hex[:12]
