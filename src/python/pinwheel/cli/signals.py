"""Ends a command on SIGTERM as on Ctrl-C, with every program that it has started."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path


class Terminated(KeyboardInterrupt):
    """What SIGTERM raises, as SIGINT raises its parent."""


def raise_on_sigterm() -> None:
    def handle(*_: object) -> None:
        raise Terminated

    signal.signal(signal.SIGTERM, handle)


def end_children() -> None:
    """Does what a terminal does on Ctrl-C, for a signal that reached this process alone.

    So it spares the private engine and the watchers of containers, which have groups of their own.
    """
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            _, parent, group, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if (int(parent), int(group)) == (os.getpid(), os.getpgrp()):
                os.kill(int(folder.name), signal.SIGTERM)
