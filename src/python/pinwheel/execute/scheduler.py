"""The scheduler, which runs each action of a run once, with as many jobs at a time as it has slots.

It knows nothing of what the actions do. Those of a Dockerfile are in `actions`.
"""

from __future__ import annotations

import math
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
from typing import Any, Callable, Generic, Literal, Optional, TypeVar

from pinwheel.engine.client import Engine
from pinwheel.engine.programs import Programs, RunStopped
from pinwheel.engine.step_output import Listener
from pinwheel.errors import PinwheelError, from_os_error
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.execute.slots import Slots
from pinwheel.execute.summary import Event

_T = TypeVar("_T")
_Result_co = TypeVar("_Result_co", covariant=True)
# Each has its own slots, so that no test waits for another image, and no build for an upload.
JobKind = Literal["build", "test", "upload"]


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


# It is entered for the time that a job runs. What it gives is told of the job's steps.
Progress = Callable[[Job], AbstractContextManager[Optional[Listener]]]


def no_progress(_: Job) -> AbstractContextManager[None]:
    return nullcontext()


class Scheduler:
    """One run. A failure is announced at once, and ends the running builds and all later jobs.

    With the setting `keep_going`, all that does not depend on the failure is still done.
    If the `caller_handles_failures`, it gets each at once, and the scheduler stops nothing.
    """

    def __init__(
        self,
        settings: RunSettings,
        engine: Engine | None = None,
        progress: Progress = no_progress,
        caller_handles_failures: bool = False,
        say: Callable[[str], object] | None = None,
    ) -> None:
        self.settings, self.engine = settings, engine
        self.events: list[Event] = []
        self._progress, self._say = progress, say
        self._stops_at_failure = not (caller_handles_failures or settings.keep_going)
        self._hands_failures_over = caller_handles_failures and not settings.keep_going
        self._programs = Programs()
        cores = os.cpu_count() or 1
        builds = settings.jobs or max(cores, sum(settings.builders.values()))
        self._slots: dict[JobKind, Slots] = {
            "build": Slots(builds),
            "test": Slots(settings.jobs or cores),
            "upload": Slots(builds),
        }
        self._lock = threading.Lock()
        self._started: dict[Action[Any], Future[Any]] = {}
        self._failure: PinwheelError | None = None

    def say(self, text: str) -> None:
        """Tells a person something, at once."""
        if self._say:
            self._say(text)

    def start(self, action: Action[_T]) -> Future[_T]:
        with self._lock:
            if action not in self._started:
                self._started[action] = _in_thread(partial(action.run, self))
            return self._started[action]

    def result(self, action: Action[_T]) -> _T:
        return self.results([action])[0]

    def results(self, actions: Iterable[Action[_T]]) -> list[_T]:
        futures = [self.start(action) for action in actions]
        try:
            until = FIRST_EXCEPTION if self._hands_failures_over else ALL_COMPLETED
            done = wait(futures, return_when=until).done
        except KeyboardInterrupt:
            self._programs.stop()
            raise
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
        kind: JobKind = "build",
        priority: float = math.inf,
    ) -> Iterator[Session]:
        """Holds a slot, so it must not wait for an action.

        Only stages give a `priority`. Other jobs, such as a pull, are short and go before those.
        An upload saves finished work, and so runs even if the build has failed.
        """
        outlasts_failure = kind == "upload"
        with self._slots[kind].held(priority):
            if self._failure and not outlasts_failure:
                raise self._failure
            shown = (self._progress if is_shown else no_progress)(Job(description, log))
            try:
                with (
                    self._ended_by_failure(),
                    shown as listener,
                    self._session(description) as session,
                ):
                    session.listener = listener
                    if outlasts_failure:
                        session.programs = Programs()
                    yield session
            except PinwheelError as error:
                self._fail(error)
                raise

    @contextmanager
    def session(self, description: str) -> Iterator[Session]:
        """A session for small work, which waits for no slot.

        What it has to report joins the run's events.
        """
        with self._ended_by_failure(), self._session(description) as session:
            yield session

    def _fail(self, error: PinwheelError) -> None:
        self._announce(error)
        if self._stops_at_failure:
            self._failure = self._failure or error
            self._programs.stop()

    def _announce(self, error: PinwheelError) -> None:
        if self._say and not (error.was_announced or self._hands_failures_over):
            error.was_announced = True
            self._say(str(error))

    @contextmanager
    def _ended_by_failure(self) -> Iterator[None]:
        """Whoever waits for work that was stopped gets the failure that stopped it."""
        try:
            yield
        except RunStopped as stopped:
            raise (self._failure or stopped) from None

    @contextmanager
    def _session(self, description: str) -> Iterator[Session]:
        session, started = Session(self.settings, self.engine), time.time()
        session.programs, session.announce = self._programs, self._announce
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
