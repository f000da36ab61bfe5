"""Tickets: locked files by which the runs of one machine tell each other what they hold or await.

A run that is killed loses its locks, and so its tickets.
"""

from __future__ import annotations

import fcntl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pinwheel import disk


@contextmanager
def held(stem: Path, *numbers: float) -> Iterator[None]:
    """A ticket with some numbers on it. `stem` has its folder and its kind, with no underscore."""
    hidden = stem.with_name(f".{uuid.uuid4().hex}")
    with disk.locked(hidden):  # Locked before it is seen, or it would pass for a dead run's.
        name = "_".join([stem.name, hidden.name, *map(repr, numbers)])
        ticket = hidden.rename(stem.with_name(name))
        try:
            yield
        finally:
            ticket.unlink(missing_ok=True)


def numbers(stem: Path) -> list[list[float]]:
    """The numbers on each ticket of a kind, or of all for `*`. It removes those of dead runs."""
    found = []
    for ticket in stem.parent.glob(f"{stem.name}_*"):
        with suppress(FileNotFoundError), ticket.open() as file:
            if try_lock(file):
                ticket.unlink()
            else:
                found.append([float(word) for word in ticket.name.split("_")[2:]])
    return found


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
