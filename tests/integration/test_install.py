"""The tutorial and docs/adopt.md, followed outside the checkout with only the installed package."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid

import pytest
import uv

from support import tutorial
from support.engines import PYTHON
from support.files import ROOT, commit, write
from support.nested import EXECUTABLE, WHEEL, Pants
from support.slow import full

pytestmark = full

PAGE = (ROOT / "docs/adopt.md").read_text()
COMMAND, ADOPT, BUILD, TEST = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
DOCKERFILE = f"""
    FROM {PYTHON} AS sources
    LABEL nonce={uuid.uuid4().hex}
    COPY . /src
    FROM {PYTHON} AS compiler
    ARG GO_VERSION=1.0
    RUN echo $GO_VERSION > /go
    FROM sources
    COPY --from=compiler /go /
"""
CAUSE = "ARG GO_VERSION changed (its value is withheld)"
UV = [uv.find_uv_bin(), "--no-config", "--native-tls", "--quiet"]
if index := os.environ.get("PIP_INDEX_URL"):
    os.environ.setdefault("UV_DEFAULT_INDEX", index)


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    home = tmp_path_factory.mktemp("package")
    shutil.copytree(ROOT / "src/python", home / "git/src/python", ignore=lambda *_: ["__pycache__"])
    files = {name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "README.md")}
    commit(home / "git", files)
    build = ["build", "--wheel", f"--python={sys.executable}", f"--out-dir={home}", home / "git"]
    if WHEEL:
        shutil.copy(WHEEL, home)
    else:
        subprocess.run([*UV, *build], check=True)
    (wheel,) = home.glob("*.whl")
    assert wheel.name in tutorial.PAGE
    return {"wheel": wheel.as_uri(), "git": f"git+file://localhost{home}/git"}


def follow(user, script, **env):
    done = subprocess.run(
        ["bash", "-euc", script], cwd=user.root, env={**user.env, **env}, capture_output=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return (done.stdout + done.stderr).decode()


def new_user(home, url, env):
    commit(home / "app", {"Dockerfile": DOCKERFILE})
    user = Pants(home / "app", home / "state", {**env, "PINWHEEL": url})
    launcher = f'#!/bin/sh\nexec {shlex.quote(str(EXECUTABLE))} "$@"\n'
    (write(home / "bin", {"pants": launcher}) / "pants").chmod(0o755)
    user.env["PATH"] = os.pathsep.join([str(home / "bin"), user.env["PATH"]])
    return user


@pytest.fixture(scope="module", params=["wheel", "git"])
def adopter(request, urls, tmp_path_factory, docker_env):
    home = tmp_path_factory.mktemp(request.param)
    settings = {
        # What keeps this run to itself.
        "PANTS_LOCAL_STORE_DIR": str(home / "store"),
        "PANTS_PINWHEEL_CACHE_DIR": str(home / "cache"),
        "PANTS_ANONYMOUS_TELEMETRY_ENABLED": "false",
        # What the page gives for a closed network.
        "PANTS_SUBPROCESS_ENVIRONMENT_ENV_VARS": "+['SSL_CERT_FILE', 'PIP_CERT']",
        **({"PANTS_PYTHON_REPOS_INDEXES": json.dumps([index])} if index else {}),
    }
    with new_user(home, urls[request.param], {**docker_env, **settings}) as user:
        user.said = follow(user, re.sub("pants_version.*\n", "", ADOPT))
        yield user


def test_the_page_gives_an_impact_an_image_and_a_test(adopter):
    assert len(re.search(r"<<EOF\n(.*?)\nEOF", ADOPT, re.DOTALL)[1].splitlines()) <= 5
    assert CAUSE in adopter.said and "//:image" in adopter.said
    assert "Wrote dist/image.image.json" in follow(adopter, BUILD)
    assert adopter("package", "//:image").built == []
    assert "//:test succeeded" in follow(adopter, TEST)


def test_the_tutorial_builds_and_tests_with_no_pants(urls, tmp_path, docker_env):
    user = Pants(tmp_path, tmp_path, {**docker_env, "PINWHEEL": urls["wheel"]})
    path = os.pathsep.join([os.path.dirname(os.path.realpath(sys.executable)), user.env["PATH"]])
    # Only its own folder moves, since pip's settings may be in the real home.
    scripts = [script.replace("~/", f"{tmp_path}/") for script, _ in tutorial.STEPS]
    whole = "exec 2>&1\n" + "echo NEXT STEP\n".join(scripts)
    said = follow(user, whole, PATH=path, PINWHEEL_CACHE=str(tmp_path / "cache"))
    for (_, shown), output in zip(tutorial.STEPS, said.split("NEXT STEP")):
        assert all(tutorial.shows(line, output) for line in shown.splitlines()), output
    assert not list(tmp_path.glob(".pinwheel/lib/*/site-packages/pants"))


def python_of(version):
    find = 'source "$0/build-support/environments.sh"; find_python "$1" "this test"'
    return subprocess.check_output(["bash", "-c", find, ROOT, version], text=True).strip()


def test_the_pex_runs_on_every_python(urls, tmp_path):
    with Pants.in_repository(tmp_path, {}) as pants:
        pants("package", "//:pinwheel")
    user = new_user(tmp_path, urls["wheel"], {"PEX_ROOT": str(tmp_path / "pex")})
    for minor in range(9, 15):
        command = f"{python_of(f'3.{minor}')} {pants.root}/dist/pinwheel.pex"
        assert CAUSE in follow(user, COMMAND.replace("pinwheel ", f"{command} "))
        imports = "import h2, zstandard, pinwheel.commands.build"
        follow(user, f"{command} -c '{imports}'", PEX_INTERPRETER="1")


@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(10, 15)])
def test_the_command_runs_on_later_pythons(urls, tmp_path, version):
    python, venv = python_of(version), tmp_path / "venv"
    subprocess.run([*UV, "venv", f"--python={python}", venv], check=True)
    subprocess.run([*UV, "pip", "install", f"--python={venv}", urls["wheel"]], check=True)
    user = new_user(tmp_path, urls["wheel"], {"PATH": f"{venv}/bin:{os.environ['PATH']}"})
    assert CAUSE in follow(user, COMMAND)
