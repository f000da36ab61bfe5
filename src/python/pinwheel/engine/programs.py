"""The programs that a run's jobs are waiting for, so that the run can end them."""

from __future__ import annotations

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Callable


class RunStopped(Exception):
    """Ends a job whose run was stopped. It is no `PinwheelError`, so that nothing tries again."""


class Programs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._is_stopped = False

    @contextmanager
    def started(
        self, start: Callable[[], subprocess.Popen[bytes]]
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Raises `RunStopped` if `stop` came before the program could succeed."""
        with self._lock:
            if self._is_stopped:
                raise RunStopped
            self._running.add(process := start())
        try:
            with process:
                try:
                    yield process
                except BaseException:
                    process.kill()
                    raise
        finally:
            with self._lock:
                self._running.remove(process)
            if self._is_stopped and process.returncode:
                raise RunStopped

    def raise_if_stopped(self) -> None:
        if self._is_stopped:
            raise RunStopped

    def stop(self) -> None:
        """Ends those that are running, and lets no other start. BuildKit then ends their steps."""
        with self._lock:
            self._is_stopped = True
            for process in self._running:
                process.terminate()
