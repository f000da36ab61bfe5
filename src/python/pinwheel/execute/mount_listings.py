"""Lets a builder list its cache mounts only at a time when that harms no build.

BuildKit locks an idle mount while it lists it, and gives a RUN that starts meanwhile a new, empty
one. So each build holds a ticket for its mounts, and a mount that has a ticket is not listed.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pinwheel.engine import mount_files, tickets
from pinwheel.engine.client import Engine
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest

_POLL_SECONDS = 0.5
_ALL = "listing all mounts"


@contextmanager
def of_all(session: Session) -> Iterator[bool]:
    """Whether every mount may be listed now. No build with a mount starts meanwhile."""
    with session.store.lock(_ALL):
        yield not tickets.numbers(session.store.mount_tickets / "*")


@dataclass(frozen=True)
class Listing:
    """One cache mount of one builder, as the runs of this machine ask about it."""

    session: Session
    engine: Engine
    id: str  # BuildKit's.

    @contextmanager
    def put_off(self, made_at: float | None) -> Iterator[None]:
        """For the time of a build, gives this run the answer that the build started with."""
        with ExitStack() as stack:
            with self._turn(), self.session.store.lock(_ALL):
                stack.enter_context(tickets.held(self._builds))
                stack.enter_context(tickets.held(self._answers, made_at or time.time()))
            yield

    def before_build(self) -> float | None:
        """When the mount was made. None if the builder lacks it.

        Another run's answer may be from before a prune. So this waits until that run's build has
        ended, or until one of its steps has the mount, which is then safe to list.
        """
        while True:
            with self._turn():
                if answers := tickets.numbers(self._answers):
                    return max(made_at for (made_at,) in answers)
                if not tickets.numbers(self._builds):
                    return mount_files.time_made(self.engine, self.id)
                if made_at := mount_files.time_made(self.engine, self.id, only_in_use=True):
                    return made_at
            self.session.programs.raise_if_stopped()
            with self.session.waiting():
                time.sleep(_POLL_SECONDS)

    def after_build(self) -> float | None:
        """The same, but the present time while another build uses the mount."""
        with self._turn():
            is_idle = not tickets.numbers(self._builds)
            return mount_files.time_made(self.engine, self.id) if is_idle else time.time()

    def _turn(self) -> AbstractContextManager[None]:
        return self.session.store.lock(f"listing {self._builds.name}")

    @property
    def _builds(self) -> Path:
        return self._tickets()

    @property
    def _answers(self) -> Path:
        return self._tickets(self.session.settings.run)

    def _tickets(self, *of: str) -> Path:
        return self.session.store.mount_tickets / digest(self.engine.other_name, self.id, *of)[:32]
