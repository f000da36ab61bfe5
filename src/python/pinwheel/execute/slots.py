"""A limit on parallel jobs, where the waiting job of the highest priority goes next."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: dict[threading.Event, float] = {}  # In order of arrival, which breaks ties.

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @contextmanager
    def held(self, priority: float) -> Iterator[None]:
        turn = threading.Event()
        try:
            with self._lock:
                self._waiting[turn] = priority
                self._hand_out()
            turn.wait()
            yield
        finally:
            with self._lock:
                if self._waiting.pop(turn, None) is None:  # Else Ctrl-C has ended the wait.
                    self._free += 1
                    self._hand_out()

    def _hand_out(self) -> None:
        if self._free and self._waiting:
            turn = max(self._waiting, key=self._waiting.__getitem__)
            del self._waiting[turn]
            self._free -= 1
            turn.set()
