"""Turns on a list of builders. Jobs are processes that may be killed, so turns are file locks."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pinwheel.engine import tickets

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
        with tickets.held(folder / "waiting", priority):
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


def _take(folder: Path, builder: str, place: int, held: ExitStack) -> bool:
    name = hashlib.sha256(builder.encode()).hexdigest()[:16]
    with ExitStack() as stack:
        if taken := tickets.try_lock(stack.enter_context((folder / f"{name}-{place}").open("a"))):
            held.push(stack.pop_all())
    return taken


def _is_outranked(waiting: Path, priority: float) -> bool:
    return any(other > priority for (other,) in tickets.numbers(waiting))
