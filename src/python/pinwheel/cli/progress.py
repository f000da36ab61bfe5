"""A run as a person sees it: live rows on a terminal, plain lines in CI, and a summary."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Callable, TypeVar

from pinwheel.cli import setting_flags
from pinwheel.commands import startup
from pinwheel.errors import PinwheelError
from pinwheel.execute import calls, trace
from pinwheel.execute.scheduler import Job, Progress, Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event, subjects, summary
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import TestSettings
from pinwheel.text import duration, shorten
from pinwheel.workspace.project import Project

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec  # pants: no-infer-dep

    _P = ParamSpec("_P")

_T = TypeVar("_T")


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
    def built_and_reused(self) -> dict[str, list[str]]:
        return {kind: subjects(self.scheduler.events, kind) for kind in ("built", "reused")}


def run_of(
    args: argparse.Namespace,
    wanted: Mapping[Project, Sequence[str]],
    is_release: bool = False,
    keeps_going: bool = False,
    asks_cache: bool = True,
) -> AbstractContextManager[Run]:
    """A run that builds these nodes."""
    changes = setting_flags.changes(args, TestSettings)
    start = partial(
        startup.start,
        wanted,
        tests=startup.settings_of(list(wanted), TestSettings, changes),
        is_release=is_release,
        keeps_going=keeps_going,
        asks_cache=asks_cache,
        say=_say,
    )
    return _run(start, args.progress, next(iter(wanted)).settings.trace)


def run_at(
    root: Path,
    settings: Settings,
    style: str,
    projects: Sequence[Project] = (),
    locked_flavors: frozenset[str] | None = None,
) -> AbstractContextManager[Run]:
    """A run that does not start by asking the cache. With `locked_flavors`, it locks those."""
    own = startup.run_settings(settings, root, projects)
    if locked_flavors is not None:
        own = replace(own, is_locking=True, selected_flavors=locked_flavors)
    return _run(partial(Scheduler, own, None), style, settings.trace)


@contextmanager
def _run(start: Callable[[Progress], Scheduler], style: str, trace_file: str) -> Iterator[Run]:
    started = time.monotonic()
    with shown(style, trace_file) as progress:
        yield (run := Run(start(progress)))
    sys.stderr.writelines(run.last_words)
    print_summary(run.scheduler.events, started, style, trace_file)


@contextmanager
def shown(style: str, trace_file: str) -> Iterator[Progress]:
    """Shows the progress of a run.

    `style` is a value of --progress. A run that fails still gets its warnings and its trace.
    """
    is_watched = style == "auto" and sys.stderr.isatty() and not os.environ.get("CI")
    try:
        if style == "tty" or is_watched:
            with _live() as progress:
                yield progress
        else:
            yield nullcontext if style == "quiet" else _plain
    except PinwheelError as error:
        print_summary(error.events, time.monotonic(), "quiet", trace_file if error.events else "")
        raise


def print_summary(events: Sequence[Event], started: float, style: str, trace_file: str) -> None:
    if trace_file:
        trace.write(events, Path(trace_file))
    if any(event.kind == "started engine" for event in events):
        _say("Started Pinwheel's private Docker engine. `pinwheel engine stop` stops it.")
    wanted = [event for event in events if style != "quiet" or event.kind == "warning"]
    if text := summary(wanted, time.monotonic() - started):
        _say(text)


def _say(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # In one piece, since jobs end at the same time.
    sys.stderr.flush()


@contextmanager
def _plain(job: Job) -> Iterator[None]:
    _say(f"Starting: {job.description}" + (f" (log: {job.log})" if job.log else ""))
    started, ending = time.monotonic(), "Failed"
    try:
        yield
        ending = "Finished"
    finally:
        _say(f"{ending}: {job.description} ({duration(time.monotonic() - started)})")


@contextmanager
def _live() -> Iterator[Progress]:
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    running: dict[int, tuple[Job, float]] = {}

    def rows() -> Table:
        table = Table.grid(padding=(0, 2))
        for job, started in list(running.values()):
            cells = (
                duration(time.time() - started).rjust(11),
                job.description,
                _last_line(job, started),
            )
            styles = ("cyan", "bold", "dim")
            table.add_row(
                *(Text(*pair, no_wrap=True, overflow="ellipsis") for pair in zip(cells, styles))
            )
        return table

    @contextmanager
    def progress(job: Job) -> Iterator[None]:
        running[id(job)] = job, time.time()
        try:
            yield
        except BaseException:  # The other jobs may go on for hours before the error is printed.
            live.console.print(Text(f"Failed: {job.description}", "red"))
            raise
        finally:
            del running[id(job)]

    console = Console(stderr=True, force_terminal=True)
    with Live(get_renderable=rows, console=console, transient=True, redirect_stdout=False) as live:
        yield progress


def _last_line(job: Job, started: float) -> str:
    """The last line of a job's log, without BuildKit's number and time."""
    with suppress(OSError):
        if job.log and (status := job.log.stat()).st_mtime >= started:
            with job.log.open("rb") as file:
                file.seek(max(0, status.st_size - 2000))
                line = file.read().decode(errors="replace").strip().rpartition("\n")[2]
            return shorten(re.sub(r"^#\d+ (\d+\.\d+ )?", "", line), 70)
    return ""
