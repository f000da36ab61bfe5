"""Runs the scheduler without Pants: a thread for each node, and a few slots for jobs."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Callable, TypeVar

from pinwheel.builds.cache_query import CacheQuery, linked_results, query_cache
from pinwheel.builds.processes import worker
from pinwheel.builds.results import Result, Settings
from pinwheel.builds.scheduler import Done, Elsewhere, Job, Request, Scheduler, Steps, advance
from pinwheel.builds.summary import Event
from pinwheel.engine.client import Engine
from pinwheel.errors import PinwheelError
from pinwheel.project.joined import Joined
from pinwheel.project.project import Planned

_T = TypeVar("_T")
_P = TypeVar("_P", bound=Planned)

# It is entered for the time that a job runs.
Progress = Callable[[Job], AbstractContextManager[object]]


class ThreadDriver:
    """One run. After a failure no new job starts, and those that have started are finished."""

    def __init__(
        self,
        settings: Settings,
        engine: Engine | None = None,
        slots: int = 0,
        progress: Progress = nullcontext,
    ) -> None:
        self.settings, self.engine, self._progress = settings, engine, progress
        self.events: list[Event] = []
        remote = sum(limit for _, limit in settings.builders)
        self._slots = threading.Semaphore(slots or max(os.cpu_count() or 1, remote))
        self._lock = threading.Lock()
        self._schedulers: dict[str, Scheduler] = {}  # By project, as the nodes are.
        self._nodes: dict[str, dict[Request, Future[Result]]] = {}
        self._failure: PinwheelError | None = None

    def query(self, project: Planned, roots: Sequence[str]) -> None:
        """Comes before any request for a node of the project."""
        self.query_all({project: roots})

    def query_all(self, wanted: Mapping[_P, Sequence[str]]) -> None:
        """For projects of one family. Those that they link to are asked about first."""
        for project, roots in wanted.items():
            project.check(roots)
        joined, queries = Joined(wanted), dict[str, CacheQuery]()
        self._schedulers, self._nodes = {}, {}
        for name in joined.order:
            project, roots = joined.projects[name], joined.ends[name]
            asked = (project.units.closure(roots), project.context, roots)
            found = queries[name] = self.call(query_cache, *asked, linked_results(project, queries))
            self.settings, self.engine = found.settings, found.engine
            self._schedulers[name] = Scheduler(project, found, project.plan.nodes if name else ())
        self.scheduler = self._schedulers[next(iter(wanted)).name]

    def call(self, function: Callable[..., object], *args: object) -> Any:
        """A job, at once and in this thread."""
        return self._call(Job(getattr(function, "__name__", "job"), function, args))

    def _call(self, job: Job) -> Any:
        reply = worker.answer(worker.Call(self.settings, self.engine, job.function, job.args))
        self.events += reply.reported(job.description)
        if reply.started_engine:
            self.events.append(Event("started engine", ""))
        if reply.error:
            raise reply.error
        return reply.value

    def run(self, many: Iterable[Steps[_T]]) -> list[_T]:
        """Side by side, in the first project of the last query."""
        return self.run_in((self.scheduler.project, steps) for steps in many)

    def run_in(self, many: Iterable[tuple[Planned, Steps[_T]]]) -> list[_T]:
        try:
            return _results([self._in_thread(project, steps) for project, steps in many])
        except PinwheelError as error:
            error.events = self.events
            raise

    def _in_thread(self, project: Planned, steps: Steps[_T]) -> Future[_T]:
        future: Future[_T] = Future()

        def drive() -> None:
            try:
                future.set_result(self._drive(project, steps))
            except BaseException as error:
                future.set_exception(error)

        # A daemon, so that Ctrl-C need not wait for it.
        threading.Thread(target=drive, daemon=True).start()
        return future

    def _drive(self, project: Planned, steps: Steps[_T]) -> _T:
        answer: object = None
        while not isinstance(step := advance(steps, answer), Done):
            try:
                if isinstance(step, Job):
                    answer = self._job(step)
                elif isinstance(step, Elsewhere):
                    name, _, node = step.link.name.partition("#")
                    other = self._schedulers[name].project
                    answer = self._drive(other, step.steps(other, node))
                else:
                    answer = self._requests(self._schedulers[project.name], step)
            except PinwheelError as error:
                answer = error
        return step.value

    def _job(self, job: Job) -> object:
        with self._slots:
            if self._failure and not job.outlasts_failure:
                raise self._failure
            try:
                with self._progress(job) if job.is_shown else nullcontext():
                    return self._call(job)
            except PinwheelError as error:
                self._failure = self._failure or error
                raise

    def _requests(self, scheduler: Scheduler, requests: Sequence[Request]) -> list[Result]:
        project = scheduler.project
        with self._lock:
            nodes = self._nodes.setdefault(project.name, {})
            for request in requests:
                if request not in nodes:
                    nodes[request] = self._in_thread(project, self._reported(scheduler, request))
        return _results([nodes[request] for request in requests])

    def _reported(self, scheduler: Scheduler, request: Request) -> Steps[Result]:
        result = yield from scheduler.node(request)
        self.events += scheduler.events(request.ref, result)
        return result


def _results(futures: Sequence[Future[_T]]) -> list[_T]:
    wait(futures)
    return [future.result() for future in futures]
