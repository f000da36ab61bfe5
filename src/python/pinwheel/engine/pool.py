"""Turns on a list of builders. Jobs are processes that may be killed, so turns are file locks."""

from __future__ import annotations

import fcntl
import hashlib
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from pinwheel import disk

_POLL_SECONDS = 0.05
# Jobs that became ready together start a little apart, and should still go in order.
_GATHER_SECONDS = 0.3


@contextmanager
def turn(folder: Path, limits: Mapping[str, int], priority: float) -> Iterator[str]:
    """Waits for a free place, behind every waiting job of a higher priority. Gives the builder."""
    # By place first, so that work spreads before it stacks.
    places = sorted(
        ((place, name) for name, limit in limits.items() for place in range(limit)),
        key=lambda pair: pair[0],
    )
    with ExitStack() as held:
        with _waiting(folder / "waiting", priority):
            time.sleep(_GATHER_SECONDS)
            builder = None
            while builder is None:
                if not _is_outranked(folder / "waiting", priority):
                    free = (name for place, name in places if _take(folder, name, place, held))
                    builder = next(free, None)
                if builder and _is_outranked(folder / "waiting", priority):  # It came meanwhile.
                    held.close()
                    builder = None
                if builder is None:
                    time.sleep(_POLL_SECONDS)
        yield builder


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _take(folder: Path, builder: str, place: int, held: ExitStack) -> bool:
    name = hashlib.sha256(builder.encode()).hexdigest()[:16]
    with ExitStack() as stack:
        if taken := _try_lock(stack.enter_context((folder / f"{name}-{place}").open("a"))):
            held.push(stack.pop_all())
    return taken


@contextmanager
def _waiting(folder: Path, priority: float) -> Iterator[None]:
    hidden = folder / f".{uuid.uuid4().hex}"
    with disk.locked(hidden):  # Locked before it is seen, or it would pass for a dead job's.
        ticket = hidden.rename(folder / f"{priority!r}_{hidden.name}")
        try:
            yield
        finally:
            ticket.unlink(missing_ok=True)


def _is_outranked(folder: Path, priority: float) -> bool:
    for ticket in folder.glob("*_*"):
        if float(ticket.name.partition("_")[0]) > priority:
            with suppress(FileNotFoundError), ticket.open() as file:
                if not _try_lock(file):
                    return True
                ticket.unlink()
    return False
