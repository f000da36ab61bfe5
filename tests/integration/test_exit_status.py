"""The exit status tells what became of the work, whatever became of the output."""

import os
import subprocess
import sys

import pytest

from support.engines import BUSYBOX
from support.files import write
from support.registry import Registry

# For bash. Descriptor 9 is a pipe whose reader has gone.
BROKEN_OUTPUTS = [">&9 2>&9", ">&- 2>&-", ">/dev/full 2>/dev/full"]


@pytest.fixture
def status_of(docker_env, tmp_path):
    env = {**os.environ, **docker_env, "PYTHONPATH": os.pathsep.join(sys.path)}
    env.update(PINWHEEL_CACHE=str(tmp_path / "cache"), TERM="xterm")
    reader, writer = os.pipe()
    os.close(reader)

    def run(dockerfile, redirection, *args):
        folder = write(tmp_path / "repo", {"Dockerfile": dockerfile})
        script = f'exec 9>&{writer}; exec "$@" {redirection}'
        argv = ["bash", "-c", script, "bash", sys.executable, "-m", "pinwheel", *args]
        done = subprocess.run(argv, cwd=folder, env=env, pass_fds=[writer], capture_output=True)
        assert b"Traceback" not in done.stderr
        return done.returncode

    yield run
    os.close(writer)


@pytest.mark.parametrize(
    ("redirection", "progress"), [*((one, "plain") for one in BROKEN_OUTPUTS), ("2>&9", "tty")]
)
def test_a_failed_build_exits_with_1(status_of, redirection, progress):
    dockerfile = f"FROM {BUSYBOX}\nRUN --network=none false"
    assert status_of(dockerfile, redirection, "build", f"--progress={progress}", ".") == 1


@pytest.mark.parametrize("redirection", [">&9", "2>&9"])
def test_a_failed_test_exits_with_1(status_of, redirection):
    assert status_of(f"FROM {BUSYBOX}", redirection, "test", "Dockerfile", "--command=false") == 1


@pytest.mark.parametrize("redirection", BROKEN_OUTPUTS)
def test_bad_input_exits_with_2(status_of, redirection):
    assert status_of("FORM scratch", redirection, "keys", "Dockerfile") == 2


@pytest.mark.parametrize(("redirection", "status"), [(">&9", 0), (">&-", 1), (">/dev/full", 1)])
def test_results_that_were_wanted_and_lost_are_a_failure(status_of, redirection, status):
    assert status_of("FROM scratch", redirection, "keys", "Dockerfile") == status


@pytest.mark.parametrize("redirection", [">&9", ">&-"])
def test_an_archive_that_was_cut_short_is_a_failure(status_of, redirection):
    assert status_of(f"FROM {BUSYBOX}", redirection, "build", "--output=-", ".") == 1


@pytest.mark.parametrize("progress", ["plain", "tty"])
def test_a_push_is_finished_after_the_reader_has_gone(status_of, tmp_path, nonce, progress):
    with Registry(tmp_path / "registry") as registry:
        flags = (f"--progress={progress}", f"--tag={registry.host}/app:1", "--push")
        assert status_of(f"FROM {BUSYBOX}\nENV A={nonce}", ">&9 2>&9", "build", *flags, ".") == 0
        assert registry.repository("app").digest("1")
