"""The processes of this machine, any of which may end while a test looks at it."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def command_lines():
    """The arguments of each process, by its id."""
    found = {}
    for file in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            arguments = os.fsdecode((file / "cmdline").read_bytes())
            found[int(file.name)] = arguments.split("\0")[:-1]
    return found


def kill_daemon(private, *, everything):
    """Kills a private engine's dockerd, or all that it started too."""
    for pid in private.processes():
        with suppress(FileNotFoundError, ProcessLookupError):
            if everything or Path(f"/proc/{pid}/comm").read_text() == "dockerd\n":
                os.kill(pid, signal.SIGKILL)
