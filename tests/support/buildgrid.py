"""BuildGrid on loopback, in memory, as Pants' remote cache."""

import os
import subprocess
from contextlib import contextmanager

from support.files import ROOT, write
from support.registry import free_port, wait_for

_CONFIG = """
    server:
      - !channel
        address: "127.0.0.1:{port}"
        insecure-mode: true
    authorization:
      method: none
    monitoring:
      enabled: false
    thread-pool-size: 50
    storages:
      - !lru-storage &storage
        size: 512M
    caches:
      - !lru-action-cache &actions
        storage: *storage
        max-cached-refs: 1024
    instances:
      - name: ""
        services:
          - !action-cache
            cache: *actions
          - !cas
            storage: *storage
          - !bytestream
            storage: *storage
"""
_INSTALL = 'root=$1; source "$1/build-support/environments.sh"; environment buildgrid 3.12; echo "$installed"'


@contextmanager
def buildgrid(folder):
    """Gives its address."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    argv = ["bash", "-euo", "pipefail", "-c", _INSTALL, "bash", ROOT]
    # Compiling every module would take most of the install, and few are used.
    installed = subprocess.check_output(argv, env={**env, "PIP_COMPILE": "0"}, text=True).strip()
    port = free_port()
    write(folder, {"config.yml": _CONFIG.format(port=port)})
    argv = [f"{installed}/bin/bgd", "server", "start", folder / "config.yml"]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(argv, env={**env, "HOME": str(folder)}, stdout=log, stderr=log)
    try:
        wait_for(port, process)
        yield f"grpc://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
