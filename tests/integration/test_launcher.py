"""`./pants` on a machine that has never run it."""

import os
import signal
import subprocess
import time

from support.files import ROOT, write
from support.slow import full


@full
def test_two_at_once_recover_from_an_interrupted_install(tmp_path):
    write(tmp_path / "repo", {"pants.toml": '[GLOBAL]\npants_version = "2.17.1"\npantsd = false'})
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PANTS", "PEX", "PYTHON"))}
    env = {**kept, "PINWHEEL_CACHE": str(tmp_path / "a cache")}

    def start():
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        argv = [ROOT / "pants", "--version"]
        return subprocess.Popen(
            argv, cwd=tmp_path / "repo", env=env, text=True, start_new_session=True, **pipes
        )

    with start() as interrupted:
        while not list(tmp_path.glob("a cache/launcher/pants-*/bin/python")):
            assert interrupted.poll() is None, interrupted.stderr.read()
            time.sleep(0.05)
        os.killpg(interrupted.pid, signal.SIGKILL)

    outputs = [process.communicate() for process in [start(), start()]]
    assert [stdout for stdout, _ in outputs] == ["2.17.1\n"] * 2, outputs
    assert sum(stderr.count("Installing pants into") for _, stderr in outputs) == 1
