"""What a person sees while jobs run: a live row for each on a terminal, and plain lines in CI."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from pinwheel.errors import PinwheelError
from pinwheel.execute import trace
from pinwheel.execute.scheduler import Job, Progress
from pinwheel.execute.summary import Event, summary
from pinwheel.text import duration, shorten


@contextmanager
def shown(style: str, trace_file: Path | None = None) -> Iterator[Progress]:
    """`style` is a value of --progress. A run that fails still gets its warnings and its trace."""
    is_watched = style == "auto" and sys.stderr.isatty() and not os.environ.get("CI")
    try:
        if style == "tty" or is_watched:
            with _live() as progress:
                yield progress
        else:
            yield nullcontext if style == "quiet" else _plain
    except PinwheelError as error:
        print_summary(error.events, time.monotonic(), "quiet", trace_file if error.events else None)
        raise


def print_summary(
    events: Sequence[Event], started: float, style: str, trace_file: Path | None = None
) -> None:
    if trace_file:
        trace.write(events, trace_file)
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
    """Of the job's log, without BuildKit's number and time."""
    with suppress(OSError):
        if job.log and (status := job.log.stat()).st_mtime >= started:
            with job.log.open("rb") as file:
                file.seek(max(0, status.st_size - 2000))
                line = file.read().decode(errors="replace").strip().rpartition("\n")[2]
            return shorten(re.sub(r"^#\d+ (\d+\.\d+ )?", "", line), 70)
    return ""
