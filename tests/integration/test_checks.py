"""`# check=error=true` and --check, beside Docker 28, which is the oldest here to have them."""

import re
import subprocess
import sys

import pytest

from support.engines import as_users_docker, private_engine
from support.files import write
from support.machine import Machine

STRICT = "# check=error=true\n"
FILES = {
    "an unset ARG in a LABEL": f"{STRICT}FROM scratch\nARG V\nLABEL v=$V",
    "the build's platform": f"{STRICT}FROM --platform=$BUILDPLATFORM localhost/base AS a\nFROM scratch\nCOPY --from=a / /",
    "a relative WORKDIR": f"{STRICT}FROM scratch AS a\nWORKDIR /a\nCOPY note .\nFROM a\nWORKDIR b",
    "a variable of the base": f"{STRICT}FROM localhost/base\nENV B=$OF_BASE",
    "mixed case": f"{STRICT}FROM scratch as a\ncopy note /",
    "an undefined variable": f"{STRICT}FROM localhost/base\n\nENV B=$NOWHERE",
    "a skipped rule": "# check=skip=FromAsCasing;error=true\nFROM scratch as a",
    "a stage that is not built": f"{STRICT}FROM scratch AS a\nENV B=$NOWHERE\nFROM scratch",
    "only warnings": "FROM scratch as a",
}


@pytest.fixture(scope="module")
def docker_28(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checks")
    with private_engine(folder / "engine", "forky") as private:
        private.start()
        files = {"note": "a note", "Dockerfile": "FROM scratch\nENV OF_BASE=1\nCOPY note /"}
        env = as_users_docker(private.engine, folder / "docker")
        machine = Machine(write(folder / "repo", files), env, folder / "cache")
        machine.docker("build", "--tag=localhost/base", ".")
        yield machine


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_file_fails_the_checks_that_it_fails_in_docker(docker_28, text):
    write(docker_28.folder, {"Dockerfile": text})
    options = {"cwd": docker_28.folder, "env": docker_28.env, "capture_output": True, "text": True}
    theirs = subprocess.run(["docker", "build", "."], **options)
    found = re.findall(r"(?m) - (\w+): .*\(line (\d+)\)$", theirs.stderr)
    expected = {(line, rule) for rule, line in found if theirs.returncode}
    assert bool(expected) == bool(theirs.returncode), theirs.stderr
    said = docker_28.pinwheel("build", "--quiet", ".", status=theirs.returncode).stderr
    assert set(re.findall(r"(?m)^Dockerfile:(\d+): (\w+):", said)) == expected


def test_a_cached_image_does_not_pass_for_a_file_that_fails(docker_28):
    write(docker_28.folder, {"Dockerfile": f"{STRICT}FROM scratch AS a\nCOPY note /"})
    assert "Checking Dockerfile" in docker_28.pinwheel("build", ".").stderr
    assert "Checking Dockerfile" not in docker_28.pinwheel("build", ".").stderr
    write(docker_28.folder, {"Dockerfile": f"{STRICT}FROM scratch as a\nCOPY note /"})
    docker_28.pinwheel("build", ".", status=1)
    docker_28.pinwheel("build", "--build-arg=BUILDKIT_DOCKERFILE_CHECK=skip=all", ".")


@pytest.mark.parametrize("flag", ["--check", "--call=targets"])
def test_a_call_is_answered_as_by_docker(docker_28, flag):
    write(docker_28.folder, {"Dockerfile": FILES["only warnings"]})
    status = int(flag == "--check")
    ours = docker_28.run(sys.executable, "-m", "pinwheel", "build", flag, ".", status=status)
    assert (
        ours.stdout.replace("./Dockerfile", "Dockerfile")
        == docker_28.docker("build", flag, ".", status=status).stdout
    )
