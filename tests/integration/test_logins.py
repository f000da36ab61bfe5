"""Logins and busy registries, with a Docker 28 as the judge of what must work."""

import base64
import json
from collections import Counter

import pytest

from support.cli import pinwheel
from support.engines import CLASSIC, as_users_docker, private_engine
from support.files import write
from support.machine import Machine
from support.proxy import LOGIN, Answer, Authority, proxy_for
from support.published import Cosign, publish
from support.registry import PASSWORD, USER, Registry
from support.slow import full

WRONG = {"auth": base64.b64encode(b"nobody:nothing").decode()}
# By name, config.json and $DOCKER_AUTH_CONFIG. HOST stands for the registry.
LOGINS = {
    "a name and a password": ({"auths": {"HOST": {"username": USER, "password": PASSWORD}}}, None),
    "a URL": ({"auths": {"https://HOST/v2/": {"auth": LOGIN}}}, None),
    "no helper for this one": (
        {"credsStore": "absent", "credHelpers": {"HOST": ""}, "auths": {"HOST": {"auth": LOGIN}}},
        None,
    ),
    "the variable first": ({"auths": {"HOST": WRONG}}, {"auths": {"HOST": {"auth": LOGIN}}}),
    "the variable for another": (
        {"auths": {"HOST": {"auth": LOGIN}}},
        {"auths": {"a.invalid": WRONG}},
    ),
}


@pytest.fixture(scope="module")
def docker_28(tmp_path_factory):
    """On the classic store, the engine does the pushing."""
    folder = tmp_path_factory.mktemp("logins")
    with private_engine(folder / "engine", "forky", CLASSIC) as private:
        private.start()
        env = as_users_docker(private.engine, folder / "docker")
        yield Machine(
            write(folder / "repo", {"Dockerfile": "FROM scratch\nCOPY . /"}), env, folder / "cache"
        )


@pytest.fixture
def proxy(tmp_path):
    with Registry(tmp_path / "registry") as registry, proxy_for(registry) as proxy:
        yield proxy


@pytest.mark.parametrize(("config", "variable"), LOGINS.values(), ids=LOGINS)
def test_a_login_that_docker_takes_is_taken(
    docker_28, proxy, tmp_path, monkeypatch, config, variable
):
    plugins = json.loads((docker_28.folder.parent / "docker/config.json").read_text())
    write(tmp_path, {"config.json": json.dumps({**plugins, **config}).replace("HOST", proxy.host)})
    monkeypatch.setitem(docker_28.env, "DOCKER_CONFIG", str(tmp_path))
    if variable:
        monkeypatch.setitem(
            docker_28.env, "DOCKER_AUTH_CONFIG", json.dumps(variable).replace("HOST", proxy.host)
        )
    docker_28.docker("build", f"--tag={proxy.host}/theirs:1", ".")
    docker_28.docker("push", f"{proxy.host}/theirs:1")
    docker_28.pinwheel("build", f"--tag={proxy.host}/ours:1", "--push", ".")
    assert proxy.registry.repository("ours").digest("1")


def test_a_registry_that_is_busy_in_words_of_its_own_is_waited_for(
    docker_28, proxy, monkeypatch, tmp_path
):
    proxy.log_in(docker_28.folder.parent / "docker")
    body = json.dumps({"errors": [{"code": "THROTTLED", "message": "Rate exceeded"}]}).encode()
    refused = Counter()

    def throttle(request):
        is_transfer = request.method in ("PUT", "GET") and "/manifests/" in request.path
        if is_transfer and refused[request.method] < 2:
            refused[request.method] += 1
            return Answer(429, {"Content-Type": "application/json"}, body)
        return None

    docker_28.docker("build", f"--tag={proxy.host}/base:1", ".")
    docker_28.docker("push", f"{proxy.host}/base:1")
    docker_28.docker("rmi", f"{proxy.host}/base:1")
    proxy.behave = throttle
    assert "Rate exceeded" in docker_28.docker("pull", f"{proxy.host}/base:1", status=1).stderr
    refused.clear()
    write(tmp_path, {"child/Dockerfile": f"FROM {proxy.host}/base:1\nENV A=1"})
    docker_28.pinwheel("build", f"--tag={proxy.host}/child:1", "--push", tmp_path / "child")
    assert refused == {"GET": 2, "PUT": 2}


@full
def test_cosign_trusts_the_authority_that_docker_does(tmp_path, monkeypatch):
    (tmp_path / "authority").mkdir()
    authority, cosign = Authority(tmp_path / "authority"), Cosign(tmp_path / "cosign")
    for name, value in {**cosign.env, "DOCKER_CONFIG": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    with (
        Registry(tmp_path / "registry") as registry,
        proxy_for(registry, authority.server()) as proxy,
    ):
        proxy.log_in(tmp_path)
        write(tmp_path / "certs.d" / proxy.host, {"ca.crt": authority.file.read_text()})
        publish(registry.repository("app"), "1")
        pinwheel("sign", f"{proxy.host}/app:1", f"--key={cosign.key}")
        assert (
            "is signed"
            in pinwheel("verify", f"{proxy.host}/app:1", f"--key={cosign.public_key}").stdout
        )
