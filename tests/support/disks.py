"""Disks in memory, on which an engine builds in half the time, and which a test can fill."""

import subprocess
from contextlib import contextmanager


def mount_in_memory(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", f"-osize={size}", "pinwheel-test", folder], check=True)


@contextmanager
def own_disk(folder, size):
    mount_in_memory(folder, size)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
