"""An engine whose daemon and steps have only so much memory, as in a CI runner's container."""

import os
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.engines import CLASSIC, ON_CLASSIC, private_engine

_GROUPS = Path("/sys/fs/cgroup")


@dataclass
class Limited:
    engine: object
    folder: Path

    def inside(self, *argv):
        """A command line that runs a program in the group."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self.folder / "cgroup.procs", *argv]

    def kills(self):
        """The kernel's line for each process of the group that it has killed for memory."""
        log = subprocess.run(["dmesg"], capture_output=True, text=True, check=True).stdout
        return [line for line in log.splitlines() if f"oom_memcg=/{self.folder.name}" in line]


@contextmanager
def limited_engine(cache, limit):
    if not (_GROUPS / "memory/memory.limit_in_bytes").exists():
        pytest.skip("needs the memory controller of control groups version 1")
    name = f"pinwheel-test-{uuid.uuid4().hex[:12]}"
    (folder := _GROUPS / "memory" / name).mkdir()
    daemon = {**(CLASSIC if ON_CLASSIC else {}), "cgroup-parent": f"/{name}"}
    try:
        (folder / "memory.limit_in_bytes").write_text(str(limit))
        (folder / "memory.swappiness").write_text("0")
        with private_engine(cache, daemon=daemon) as private:
            private.start()
            for pid in private.processes():
                (folder / "cgroup.procs").write_text(str(pid))
            yield Limited(private.engine, folder)
    finally:
        time.sleep(0.2)  # The kernel lets go of a process a moment after it has ended.
        for top in _GROUPS.glob(f"*/{name}"):
            for group, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):
                    os.rmdir(group)
