"""A pin of a wheel through Pants: lock, build and bisect, with an index on loopback."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pinwheel.execute.image_tests import PYTEST_LOCK
from support.engines import PYTHON, private_engine
from support.files import commit, git, replace, write
from support.nested import Pants
from support.processes import kill_daemon
from support.python_index import add_release
from support.servers import serve_folder
from support.slow import full
from unit.wheels.wheel_factory import make_wheel

pytestmark = full

FIRST_BAD, YANKED = 10, 8
FILES = {
    "Dockerfile": f"""
        FROM scratch AS demo-src
        FROM {PYTHON} AS image
        RUN --network=none --mount=from=demo-src,target=/in \\
            python3 -m zipfile -e /in/*.whl /usr/lib/python3/dist-packages
    """,
    "BUILD": """
        dockerfile_stages(name="s")
        image_test(name="test", source="test_demo.py", image=":s#image")
    """,
    "test_demo.py": "def test_imports():\n    import demo\n",
    "3rdparty/demo/BUILD": "source_pin()",
    "3rdparty/demo/pin.toml": 'package = "demo"\nwheel = "cp313-cp313-manylinux_2_41_x86_64"\n',
}
BISECT = ("bisect", "--pin=3rdparty/demo", "--good=1.6", "//:test")


@pytest.fixture(scope="module")
def repository(tmp_path_factory, docker_env):
    home = tmp_path_factory.mktemp("python-pins")
    for number in range(6, 13):
        code = b"import ctypes; ctypes.CDLL('libgone.so')" if number >= FIRST_BAD else b""
        files = {"demo/__init__.py": code}
        wheel = make_wheel(home / "index/demo", files, version=f"1.{number}", tag="py3-none-any")
        add_release(home / "index", wheel, yanked=number in (YANKED, 12))
    # The image tests' pytest must come from somewhere too.
    pip = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        f"--requirement={PYTEST_LOCK}",
    ]
    subprocess.run(
        [*pip, "--platform=any", "--only-binary=:all:", f"--dest={home}/pytest"], check=True
    )
    for wheel in home.glob("pytest/*.whl"):
        folder = home / "index" / wheel.name.partition("-")[0].lower().replace("_", "-")
        folder.mkdir()
        add_release(home / "index", wheel.rename(folder / wheel.name))
    root = write(home / "repo", FILES)
    with serve_folder(home / "index") as url, Pants(root, home / "state", docker_env) as pants:
        pants.configure(f'[python-repos]\nindexes = ["{url}"]')
        pants("generate-lockfiles")
        commit(root)
        yield pants


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")


def test_a_lock_takes_the_latest_release_that_is_not_yanked(pants):
    (pin,) = json.loads(pants("pins", "--format=json", "3rdparty/demo").stdout)["pins"]
    assert (pin["version"], len(pin["sha256"])) == ("1.11", 64)
    pants("bump", "--check", "3rdparty/demo")
    pants("bump", "--to=1.7", "3rdparty/demo")
    behind = pants.attempt("bump", "--check", "3rdparty/demo")
    assert (behind.status, behind.stdout) == (1, "demo is at 1.7, 3 releases behind 1.11\n")


def test_a_version_that_is_edited_beside_its_old_checksum_does_not_build(pants):
    pants("package", "//:s#image")
    replace(pants.root / "3rdparty/demo/pin.toml", '"1.11"', '"1.9"')
    assert "delete sha256 and lock it again" in pants.attempt("package", "//:s#image").error


def test_bisect_walks_the_versions(pants):
    outcome = pants(*BISECT)
    assert f"The first bad release is `1.{FIRST_BAD}`, after `1.9`." in outcome.stdout
    assert f"1.{YANKED}" not in re.findall(r"demo at (\S+):", outcome.stderr)
    assert git(pants.root, "status", "--porcelain") == ""


def stopped(outcome):
    assert not re.findall(r"demo at \S+: \w+", outcome.stderr)
    return outcome.error


def test_a_test_host_that_is_down_is_no_verdict(pants, tmp_path):
    outcome = pants.attempt(f"--pinwheel-test-host=unix://{tmp_path}/none", *BISECT, "--", "-x")
    assert "no engine answers at" in stopped(outcome)


def test_a_test_host_that_dies_during_a_test_is_no_verdict(pants, tmp_path):
    write(pants.root, {"test_demo.py": "import time\ndef test_waits():\n    time.sleep(600)\n"})
    with private_engine(tmp_path) as host, ThreadPoolExecutor() as pool:
        host.start()
        bisection = pool.submit(pants.attempt, f"--pinwheel-test-host={host.host}", *BISECT)
        while not bisection.done() and not host.engine.run("ps", "--quiet"):
            time.sleep(0.2)
        kill_daemon(host, everything=True)
        assert "did not run to a verdict" in stopped(bisection.result())


def test_a_step_that_is_killed_is_no_verdict(pants):
    replace(
        pants.root / "Dockerfile", "python3 -m zipfile", "sh -c 'kill -9 $$' && python3 -m zipfile"
    )
    assert "status 137" in stopped(pants.attempt(*BISECT, "--bisect-broken-is-bad"))


def test_a_stage_that_fails_without_the_pin_is_no_verdict(pants):
    broken = f"FROM {PYTHON} AS tools\nRUN --network=none false\nFROM tools AS image"
    replace(pants.root / "Dockerfile", f"FROM {PYTHON} AS image", broken)
    assert "stage tools failed" in stopped(pants.attempt(*BISECT, "--bisect-broken-is-bad"))


def test_selecting_no_test_is_no_verdict(pants):
    assert "status 5" in stopped(pants.attempt(*BISECT, "--", "-k", "misspelt"))
