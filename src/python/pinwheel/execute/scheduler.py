"""The scheduler, which runs each action of a run once, with as many jobs at a time as it has slots.

It knows nothing of what the actions do. Those of a Dockerfile are in `actions`.
"""

from __future__ import annotations

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ALL_COMPLETED, FIRST_EXCEPTION, Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Callable, Generic, TypeVar

from pinwheel.engine.client import Engine
from pinwheel.errors import PinwheelError, from_os_error
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event

_T = TypeVar("_T")
_Result_co = TypeVar("_Result_co", covariant=True)


class Action(ABC, Generic[_Result_co]):
    """One node of a run's graph. Equal actions run once, and all who ask get the same result."""

    @abstractmethod
    def run(self, scheduler: Scheduler) -> _Result_co:
        """Asks the scheduler for the results of its dependencies, and does its work in a job."""


@dataclass(frozen=True, eq=False)
class Job:
    """Work that holds a slot, as a person is told of it."""

    description: str
    log: Path | None = None


# It is entered for the time that a job runs.
Progress = Callable[[Job], AbstractContextManager[object]]


class Scheduler:
    """One run. After a failure no new job starts, and those that have started are finished.

    With `keeps_going`, a failure is reported at once, and stops only what depends on it.
    """

    def __init__(
        self,
        settings: RunSettings,
        engine: Engine | None = None,
        progress: Progress = nullcontext,
        keeps_going: bool = False,
        say: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.settings, self.engine = settings, engine
        self.events: list[Event] = []
        self.say = say  # Tells a person one line, at once.
        self._progress, self._keeps_going = progress, keeps_going
        cores = os.cpu_count() or 1
        self._slots = threading.Semaphore(
            settings.jobs or max(cores, sum(settings.builders.values()))
        )
        # Apart from the others, so that no test waits for the build of another image.
        self._test_slots = threading.Semaphore(settings.jobs or cores)
        self._lock = threading.Lock()
        self._started: dict[Action[Any], Future[Any]] = {}
        self._failure: PinwheelError | None = None

    def start(self, action: Action[_T]) -> Future[_T]:
        with self._lock:
            if action not in self._started:
                self._started[action] = _in_thread(partial(action.run, self))
            return self._started[action]

    def result(self, action: Action[_T]) -> _T:
        return self.results([action])[0]

    def results(self, actions: Iterable[Action[_T]]) -> list[_T]:
        futures = [self.start(action) for action in actions]
        done = wait(futures, None, FIRST_EXCEPTION if self._keeps_going else ALL_COMPLETED).done
        for future in futures:
            if error := future in done and future.exception():
                if isinstance(error, PinwheelError):
                    error.events = self.events
                raise error
        return [future.result() for future in futures]

    @contextmanager
    def job(
        self,
        description: str,
        log: Path | None = None,
        is_shown: bool = True,
        outlasts_failure: bool = False,
        is_test: bool = False,
    ) -> Iterator[Session]:
        """Holds a slot, so it must not wait for an action.

        A job that saves finished work `outlasts_failure`, and runs even if the build has failed.
        """
        with self._test_slots if is_test else self._slots:
            if self._failure and not (outlasts_failure or self._keeps_going):
                raise self._failure
            shown = self._progress(Job(description, log)) if is_shown else nullcontext()
            try:
                with shown, self.session(description) as session:
                    yield session
            except PinwheelError as error:
                self._failure = self._failure or error
                raise

    @contextmanager
    def session(self, description: str) -> Iterator[Session]:
        """A session for small work, which waits for no slot.

        What it has to report joins the run's events.
        """
        session, started = Session(self.settings, self.engine), time.time()
        try:
            yield session
        except OSError as error:
            raise from_os_error(error) from None
        finally:
            ended = time.time()
            self.events += [Event("warning", text) for text in session.warnings]
            self.events += [
                *session.events,
                Event("job", description, ended - started, ended=ended),
            ]
            if session.started_engine:
                self.events.append(Event("started engine", ""))


def _in_thread(call: Callable[[], _T]) -> Future[_T]:
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    # A daemon, so that Ctrl-C need not wait for it.
    threading.Thread(target=run, daemon=True).start()
    return future
