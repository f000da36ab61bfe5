import uuid

import pytest

from support import engines
from support.building import Workspace
from support.engines import BUSYBOX, PYTHON, as_users_docker
from support.machine import Machine
from support.team import COMPONENTS, empty, new_team


@pytest.fixture(scope="session")
def machines_engine(tmp_path_factory):
    return engines.machines_engine(tmp_path_factory.mktemp("bases"))


@pytest.fixture(scope="module")
def engine(machines_engine):
    with engines.borrowed_engine(machines_engine) as borrowed:
        yield borrowed


@pytest.fixture(scope="module")
def docker_env(engine, tmp_path_factory):
    return as_users_docker(engine, tmp_path_factory.mktemp("docker"))


@pytest.fixture
def workspace(engine, tmp_path):
    return Workspace(tmp_path, engine)


@pytest.fixture
def machine(docker_env, tmp_path):
    (tmp_path / "repo").mkdir()
    return Machine(tmp_path / "repo", docker_env, tmp_path / "cache")


@pytest.fixture
def new_runner(machine, docker_env, tmp_path):
    """Gives machines with the same checkout and engine, and an empty cache."""
    return lambda: Machine(machine.folder, docker_env, tmp_path / uuid.uuid4().hex)


@pytest.fixture
def nonce():
    """In a Dockerfile, keeps BuildKit's own cache from answering for an earlier test."""
    return uuid.uuid4().hex[:12]


@pytest.fixture(scope="module")
def whole_team(engine, tmp_path_factory):
    with new_team(tmp_path_factory.mktemp("team")) as team:
        team.busybox, team.python = (team.add_base(engine, name) for name in (BUSYBOX, PYTHON))
        yield team


@pytest.fixture
def team(whole_team):
    empty(whole_team.one)
    empty(whole_team.two)
    return whole_team


@pytest.fixture
def team_machine(whole_team, machine):
    """With an engine that may be pruned."""
    machine.env.update(whole_team.one.overrides, DOCKER_CONFIG=str(whole_team.docker_config))
    return machine


@pytest.fixture
def store(team):
    return team.new_store()


@pytest.fixture
def components(team, nonce):
    text = COMPONENTS.format(base=team.busybox, compiler=team.busybox, nonce=nonce)
    return {"Dockerfile": text, "small.c": "one\n", "other": nonce}
