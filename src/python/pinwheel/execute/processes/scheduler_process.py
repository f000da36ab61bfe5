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
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal, Union

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Job, Scheduler
from pinwheel.execute.summary import Event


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
        self.scheduler = Scheduler(settings, None, self._shown, keeps_going=True, say=self._send)

    def report(self, number: int, future: Future[Any]) -> None:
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
            server.scheduler.start(action).add_done_callback(partial(server.report, number))
    _end()
    return 0


def _end() -> None:
    """Kills this process's group, in which is every program that a job has started."""
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # Imported under its own name, so that the classes of its messages can be found by the reader.
    from pinwheel.execute.processes import scheduler_process

    sys.exit(scheduler_process.run(sys.argv[1:]))
