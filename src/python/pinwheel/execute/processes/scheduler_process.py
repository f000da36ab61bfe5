"""The process that holds the scheduler for one run of Pants.

It reads the settings and then numbered actions from its standard input, and writes a `Message` for
each action that ends and each job that starts or ends. When that input closes, it ends with all
that it started. So no step outlives the run, whether Pants finishes, is interrupted or is killed.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal, Union

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Action, Job, Scheduler
from pinwheel.execute.summary import Event

_SECONDS_FOR_NEXT_REQUEST = 2  # A rule may ask for more once it has a result.


@dataclass(frozen=True)
class JobChange:
    job: Job
    change: Literal["Starting", "Completed", "Failed"]


@dataclass(frozen=True)
class ActionEnd:
    number: int
    value: Any
    error: PinwheelError | None
    # As the scheduler has them by now.
    settings: RunSettings
    engine: Engine | None


# With the events since the last one. Text is a line for a person.
Message = tuple[Union[JobChange, ActionEnd, str], list[Event]]


class _Server:
    def __init__(self, settings: RunSettings, output: IO[bytes]) -> None:
        self._output, self._lock, self._events_sent = output, threading.Lock(), 0
        self._requested: list[Future[Any]] = []
        self.scheduler = Scheduler(
            settings, None, self._shown, caller_handles_failures=True, say=self._send
        )

    def start(self, number: int, action: Action[Any]) -> None:
        self._requested.append(future := self.scheduler.start(action))
        future.add_done_callback(partial(self._report_in_time, number))

    def _report_in_time(self, number: int, future: Future[Any]) -> None:
        """Pants ends the run at a failure, so with `keep_going` it hears of that last."""

        def report_when_idle() -> None:
            known = 0
            while known < len(self._requested):
                known = len(self._requested)
                wait(self._requested[:known])
                time.sleep(_SECONDS_FOR_NEXT_REQUEST)
            self._report(number, future)

        if future.exception() and self.scheduler.settings.keep_going:
            threading.Thread(target=report_when_idle, daemon=True).start()
        else:
            self._report(number, future)

    def _report(self, number: int, future: Future[Any]) -> None:
        error = future.exception()
        if isinstance(error, PinwheelError):
            error.events = ()
        elif error is not None:
            lines = traceback.format_exception(type(error), error, error.__traceback__)
            error = BuildError(f"Pinwheel has a fault:\n{''.join(lines)}")
        value, scheduler = None if error else future.result(), self.scheduler
        self._send(ActionEnd(number, value, error, scheduler.settings, scheduler.engine))

    @contextmanager
    def _shown(self, job: Job) -> Iterator[None]:
        self._send(JobChange(job, "Starting"))
        try:
            yield
        except BaseException:
            self._send(JobChange(job, "Failed"))
            raise
        self._send(JobChange(job, "Completed"))

    def _send(self, news: JobChange | ActionEnd | str) -> None:
        with self._lock:
            events = self.scheduler.events[self._events_sent :]
            self._events_sent += len(events)
            try:
                self._output.write(pickle.dumps((news, events)))
                self._output.flush()
            except Exception:  # Pants would wait for this message for ever.
                traceback.print_exc()
                _end()


class _Reader(pickle.Unpickler):
    """A plan comes only once, and later by its number. All actions so share that plan's graph."""

    def __init__(self, requests: IO[bytes], kept: dict[int, object]) -> None:
        super().__init__(requests)
        self._kept = kept

    def persistent_load(self, reference: tuple[int, bytes]) -> object:
        number, data = reference
        if data:
            self._kept[number] = pickle.loads(data)
        return self._kept[number]


def run(_: list[str]) -> int:
    # The programs that jobs start must neither read our input nor write between our messages.
    requests, output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    kept: dict[int, object] = {}
    with suppress(EOFError):
        server = _Server(_Reader(requests, kept).load(), output)
        while True:
            number, action = _Reader(requests, kept).load()
            server.start(number, action)
    _end()
    return 0


def _end() -> None:
    """Kills this process's group, in which is every program that a job has started."""
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # Imported under its own name, so that the classes of its messages can be found by the reader.
    from pinwheel.execute.processes import scheduler_process

    sys.exit(scheduler_process.run(sys.argv[1:]))
