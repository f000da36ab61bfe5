"""What a run's requests to registries share: the retry timeout, and Docker's settings."""

from __future__ import annotations

import hashlib
import json
import random
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Callable, TypeVar

from pinwheel import disk
from pinwheel.errors import InputError, RegistryUnavailableError
from pinwheel.settings.build import RETRY_TIMEOUT_SECONDS

_T = TypeVar("_T")


_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 5.0
# After a try that took this long, as one does that times out, a registry is left alone for a while.
_SLOW_FAILURE_SECONDS, _REST_SECONDS = 10, 300


@dataclass(frozen=True)
class DaemonSettings:
    """The settings of Docker's daemon.json that are about registries."""

    insecure: tuple[str, ...] = ()  # Hosts, and networks such as 10.0.0.0/8.
    mirrors: tuple[str, ...] = ()  # URLs that serve Docker Hub's images.


@dataclass(frozen=True)
class _Outage:
    run: str
    rests_until: float
    cause: str
    fix: str


@dataclass(frozen=True)
class Access:
    retry_timeout: float = RETRY_TIMEOUT_SECONDS
    daemon: Callable[[], DaemonSettings] = DaemonSettings  # Called only where it matters.
    # Jobs are processes, and only one of a run should wait out a registry that stays away.
    outages: Path | None = None
    run: str = ""

    def with_retries(
        self, registry: str, action: Callable[[], _T], at_most: float | None = None
    ) -> _T:
        """Tries again until `retry_timeout` has passed since the first failure.

        After that the run tries each request once, until the registry answers again. A caller
        that gives up sooner, with `at_most`, does not count as having waited.
        """
        outage = self._outage(registry)
        if outage and time.time() < outage.rests_until:
            raise RegistryUnavailableError(outage.cause, outage.fix)
        seconds = self.retry_timeout if at_most is None else min(at_most, self.retry_timeout)
        pause, deadline = _FIRST_PAUSE_SECONDS, 0.0
        while True:
            started = time.monotonic()
            try:
                value = action()
            except RegistryUnavailableError as error:
                now = time.monotonic()
                deadline = deadline or now + seconds
                if error.registry != registry:  # A copy's source has had its own retry timeout.
                    raise
                if now + error.retry_after >= deadline or self._outage(registry):
                    if at_most is None:
                        self._note_outage(error, now - started)
                    raise
                wait = min(pause * random.uniform(0.5, 1), deadline - now)
                time.sleep(max(wait, error.retry_after))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                if outage and (file := self._file(registry)):
                    file.unlink(missing_ok=True)
                return value

    def _outage(self, registry: str) -> _Outage | None:
        with suppress(OSError, ValueError, TypeError):
            if file := self._file(registry):
                found = _Outage(**json.loads(file.read_bytes()))
                return found if found.run == self.run else None
        return None

    def _note_outage(self, error: RegistryUnavailableError, took: float) -> None:
        rest = _REST_SECONDS if took > _SLOW_FAILURE_SECONDS else 0
        outage = _Outage(self.run, time.time() + rest, error.cause, error.fix)
        with suppress(OSError):
            if file := self._file(error.registry):
                disk.write_atomically(file, json.dumps(asdict(outage)).encode())

    def _file(self, registry: str) -> Path | None:
        return self.outages and self.outages / hashlib.sha256(registry.encode()).hexdigest()[:16]


def check_retry_timeout(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not seconds >= 0:
        raise InputError(f"{seconds} is no registry patience.", "give seconds, 0 or more.")
    return seconds
