"""A command's run, from its start to the summary that a person sees."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Callable, TypeVar

from pinwheel.cli import setting_flags
from pinwheel.cli.displays import Display, display_for
from pinwheel.commands import startup
from pinwheel.errors import PinwheelError
from pinwheel.execute import calls, trace
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event, subjects, summary
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import TestSettings
from pinwheel.workspace.project import Project

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec  # pants: no-infer-dep

    _P = ParamSpec("_P")

_T = TypeVar("_T")
_ALWAYS_SHOWN = ("warning", "started engine")


@dataclass
class Run:
    """A command's scheduler, which runs its verb."""

    scheduler: Scheduler
    last_words: list[str] = field(default_factory=list)

    def call(
        self, verb: Callable[Concatenate[Scheduler, _P], _T], *args: _P.args, **named: _P.kwargs
    ) -> _T:
        return self.scheduler.result(calls.call(verb, *args, **named))

    def job(
        self,
        description: str,
        verb: Callable[Concatenate[Session, _P], _T],
        *args: _P.args,
        **named: _P.kwargs,
    ) -> _T:
        return self.scheduler.result(calls.job(description, verb, *args, **named))

    def say_at_end(self, text: str) -> None:
        """Keeps a text to write once the live rows are gone, before the summary."""
        self.last_words.append(text)

    @property
    def stages_by_outcome(self) -> dict[str, list[str]]:
        kinds = ("built", "reused", "unlocked")
        return {kind: subjects(self.scheduler.events, kind) for kind in kinds}


def run_of(
    args: argparse.Namespace,
    wanted: Mapping[Project, Sequence[str]],
    is_release: bool = False,
    caller_handles_failures: bool = False,
    asks_cache: bool = True,
) -> AbstractContextManager[Run]:
    """A run that builds these nodes."""
    changes = setting_flags.changes(args, TestSettings)

    def start(display: Display) -> Scheduler:
        return startup.start(
            wanted,
            display.job,
            tests=startup.settings_of(list(wanted), TestSettings, changes),
            is_release=is_release,
            caller_handles_failures=caller_handles_failures,
            asks_cache=asks_cache,
            say=display.say,
        )

    return _run(start, args.progress, next(iter(wanted)).settings.trace)


def run_at(
    root: Path,
    settings: Settings,
    style: str,
    projects: Sequence[Project] = (),
    locked_flavors: frozenset[str] | None = None,
    tests: TestSettings | None = None,
) -> AbstractContextManager[Run]:
    """A run that does not start by asking the cache. With `locked_flavors`, it locks those."""
    own = replace(startup.run_settings(settings, root, projects), tests=tests or TestSettings())
    if locked_flavors is not None:
        own = replace(own, is_locking=True, selected_flavors=locked_flavors)
    return _run(lambda display: Scheduler(own, progress=display.job), style, settings.trace)


@contextmanager
def _run(start: Callable[[Display], Scheduler], style: str, trace_file: str) -> Iterator[Run]:
    started = time.monotonic()
    with shown(display := display_for(style), trace_file):
        yield (run := Run(start(display)))
    sys.stderr.writelines(run.last_words)
    print_summary(display, run.scheduler.events, started, trace_file)


@contextmanager
def shown(display: Display, trace_file: str) -> Iterator[None]:
    """Shows the progress of a run. One that fails still gets its warnings and its trace."""
    try:
        with display.opened():
            yield
    except PinwheelError as error:
        events = [event for event in error.events if event.kind in _ALWAYS_SHOWN]
        if trace_file and error.events:
            trace.write(error.events, Path(trace_file))
        print_summary(display, events, time.monotonic(), "")
        # People look for the error at the end, so it is said again if anything has followed it.
        error.was_announced = display.last_said == str(error)
        raise


def print_summary(
    display: Display, events: Sequence[Event], started: float, trace_file: str
) -> None:
    if trace_file:
        trace.write(events, Path(trace_file))
    if any(event.kind == "started engine" for event in events):
        display.say("Started Pinwheel's private Docker engine. `pinwheel engine stop` stops it.")
    wanted = [event for event in events if display.shows_summary or event.kind in _ALWAYS_SHOWN]
    if text := summary(wanted, time.monotonic() - started):
        display.say(text)
