"""Pants' end of the scheduler's process: it sends actions there, and collects what comes back."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.execute.processes import scheduler_process
from pinwheel.execute.processes.scheduler_process import ActionEnd, JobChange, Message
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Action
from pinwheel.execute.summary import Event
from pinwheel.graph.nodes import Plan
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.project import Project
from pinwheel_pants.requests import PantsProject

_T = TypeVar("_T")


@dataclass(frozen=True)
class News:
    jobs: Sequence[JobChange | str]  # Text is a line for a person.
    events: Sequence[Event]


class SchedulerClient:
    """The connection to the scheduler's process, for one run."""

    def __init__(
        self, settings: RunSettings, python: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.settings = settings
        self.engine: Engine | None = None
        self.ended_actions = 0
        self._lock, self._send_lock = threading.RLock(), threading.Lock()
        self._futures: list[Future[Any]] = []
        self._jobs: list[JobChange | str] = []
        self._events: list[Event] = []
        self._end: BuildError | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="pinwheel-"))
        self._bells: set[int] = set()
        with (self._folder / "errors").open("wb") as errors:
            self._process = subprocess.Popen(
                [*python, "-m", scheduler_process.__name__],
                cwd=self._folder,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        assert self._process.stdin
        self._input = self._process.stdin
        self._sent: dict[int, object] = {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._send(settings)

    def start(self, action: Action[_T]) -> Future[_T]:
        future: Future[_T] = Future()
        with self._lock:
            if self._end:
                raise self._end
            number = len(self._futures)
            self._futures.append(future)
        self._send((number, action))
        return future

    def take_news(self) -> News:
        with self._lock:
            news, self._jobs, self._events = News(self._jobs, self._events), [], []
        return news

    @contextmanager
    def bell(self) -> Iterator[Path]:
        """A named pipe that gets a line at any news from now on. It is for one reader."""
        os.mkfifo(path := self._folder / uuid.uuid4().hex)
        handle = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        with self._lock:
            self._bells.add(handle)
        try:
            yield path
        finally:
            with self._lock:
                self._bells.discard(handle)
                os.close(handle)
            path.unlink(missing_ok=True)

    @property
    def has_ended(self) -> bool:
        return self._end is not None

    def close(self) -> None:
        """Ends the scheduler, and with it every step that is still running."""
        with self._send_lock, suppress(OSError):
            self._input.close()
        self._reader.join()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _send(self, request: object) -> None:
        # If the process is gone, the reader says so.
        with self._send_lock, suppress(BrokenPipeError):
            if not self._input.closed:
                _Pickler(self._input, self._sent).dump(request)
                self._input.flush()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as output, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._note(pickle.load(output))
        finally:
            self._process.kill()
            self._process.wait()
            said = (self._folder / "errors").read_text(errors="replace")
            with self._lock:
                self._end = BuildError(f"Pinwheel's scheduler has ended.\n{said}".strip())
                for future in (future for future in self._futures if not future.done()):
                    future.set_exception(self._end)
                self.ended_actions += 1
                self._ring()

    def _note(self, message: Message) -> None:
        news, events = message
        with self._lock:
            self._events += events
            if isinstance(news, ActionEnd):
                self.settings, self.engine = news.settings, news.engine
                if news.error:
                    self._futures[news.number].set_exception(news.error)
                else:
                    self._futures[news.number].set_result(news.value)
                self.ended_actions += 1
            else:
                self._jobs.append(news)
            self._ring()

    def _ring(self) -> None:
        for handle in [*self._bells]:
            with suppress(BlockingIOError):  # It is full, and so rings already.
                os.write(handle, b"\n")


@dataclass(frozen=True, eq=False)
class _ById:
    """A large value that never changes. It is pickled once, and arrives without this wrapper."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ById) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


@lru_cache(maxsize=64)
def _pickled(kept: _ById) -> bytes:
    """pantsd keeps a plan from run to run."""
    return pickle.dumps(kept.value)


class _Pickler(pickle.Pickler):
    """Sends a project as the library's own, since the scheduler knows nothing of Pants."""

    def __init__(self, file: IO[bytes], sent: dict[int, object]) -> None:
        super().__init__(file)
        self._sent = sent  # By id. They are kept, so that no other object can get that id.

    def persistent_id(self, value: object) -> tuple[int, bytes] | None:
        """Plans and recipes are large and never change, so each is sent once."""
        if isinstance(value, _ById):
            value = value.value
        elif not isinstance(value, (Plan, BuildSpec)):
            return None
        data = b"" if id(value) in self._sent else _pickled(_ById(value))
        self._sent[id(value)] = value
        return id(value), data

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, PantsProject):
            return NotImplemented
        state = {one.name: getattr(value, one.name) for one in fields(Project)}
        # Each takes a walk of the whole plan, which pantsd makes once for all runs.
        state.update(roles=_ById(value.roles), cells=_ById(value.cells))
        # As its state and not as arguments, since `others` leads back to it.
        return object.__new__, (Project,), state
