"""`pinwheel doctor`, and the cause that is given when no build can start."""

import json
import os
import subprocess
import sys
import time

import pytest

from support.conda import conda_program
from support.files import write
from support.registry import Registry, free_port
from support.setups import Setup, new_machine
from support.slow import full


@pytest.fixture
def doctor(docker_env, tmp_path):
    def run(*flags, **more):
        env = {**os.environ, **docker_env, "PYTHONPATH": os.pathsep.join(sys.path), **more}
        argv = [sys.executable, "-m", "pinwheel", "doctor", "--format=json", *flags]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True)
        checks = {one["subject"]: one for one in json.loads(done.stdout)["checks"]}
        assert done.returncode == any(one["state"] == "failed" for one in checks.values())
        return checks

    return run


def test_each_fault_comes_with_its_fix(doctor, tmp_path):
    unavailable = f"127.0.0.1:{free_port()}"
    with Registry(tmp_path / "open") as good, Registry(tmp_path / "closed", True) as closed:
        toml = (
            f'[pinwheel]\nshared_store = "{closed.host}/store"\nregistries = ["{good.host}/team"]'
        )
        write(tmp_path, {"pants.toml": toml})
        checks = doctor(f"--registry={unavailable}", "--builder=absent")
    assert {name for name, one in checks.items() if one["state"] == "failed"} == {
        *("shared store", "builder absent", f"registry {unavailable}")
    }
    assert {"engine", "buildx", "disk of the cache", f"registry {good.host}/team"} < checks.keys()
    assert f"docker login {closed.host}" in checks["shared store"]["fix"]
    assert "docker buildx ls" in checks["builder absent"]["fix"]
    assert "refused" in checks[f"registry {unavailable}"]["found"]


@full
def test_podman_is_called_by_its_name(doctor, tmp_path):
    socket = tmp_path / "podman.sock"
    folders = (f"--{name}={tmp_path}/{name}" for name in ("root", "tmpdir"))
    argv = [
        conda_program("podman", "5.8"),
        *folders,
        f"--runroot={tmp_path}/r",
        "--storage-driver=vfs",
    ]
    argv += ["system", "service", "--time=0", f"unix://{socket}"]
    env = {**os.environ, "PATH": f"{argv[0].parent}:{os.environ['PATH']}"}
    with subprocess.Popen(argv, env=env) as podman:
        try:
            while not socket.exists():
                assert podman.poll() is None
                time.sleep(0.1)
            assert (
                "this engine is Podman 5.8"
                in doctor(DOCKER_HOST=f"unix://{socket}")["engine"]["found"]
            )
        finally:
            podman.terminate()


@full
def test_a_user_outside_the_sockets_group_is_told_to_join_it():
    with new_machine(Setup(26, "classic", "user")) as machine:
        write(machine.repo, {"Dockerfile": "FROM scratch\nCOPY . /"})
        assert (
            "usermod -aG nogroup" in machine.pinwheel("build", ".", group="users", status=2).stderr
        )
        assert "usermod -aG nogroup" in machine.pinwheel("doctor", group="users", status=1).stdout
