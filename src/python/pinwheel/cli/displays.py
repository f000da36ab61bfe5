"""The values of --progress: ways to show a run's jobs, and what their steps print."""

from __future__ import annotations

import base64
import json
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from pinwheel.engine.programs import RunStopped
from pinwheel.engine.step_output import Change, Listener, RunStep
from pinwheel.execute.scheduler import Job
from pinwheel.graph.keys import digest
from pinwheel.text import duration, shorten

if TYPE_CHECKING:
    from rich.text import Text

_LIVE_LINES = 6  # Of each running step, as BuildKit shows.


class Display:
    """Shows nothing but errors and warnings."""

    shows_summary = False

    def __init__(self) -> None:
        self.last_said = ""

    def opened(self) -> AbstractContextManager[object]:
        return nullcontext()

    def job(self, job: Job) -> AbstractContextManager[Listener | None]:
        return nullcontext()

    def say(self, text: str) -> None:
        self._write(text)

    def _write(self, text: str) -> None:
        self.last_said = text
        sys.stderr.write(f"{text}\n")  # In one piece, since jobs run at the same time.
        sys.stderr.flush()


class PlainDisplay(Display):
    """A line for each change of a job, and each line of a step after the name of its node."""

    shows_summary = True

    @contextmanager
    def job(self, job: Job) -> Iterator[Listener]:
        self.say(f"Starting: {job.description}" + (f" (log: {job.log})" if job.log else ""))
        started, ending = time.monotonic(), "Failed"
        try:
            yield self._step
            ending = "Finished"
        except RunStopped:
            ending = "Stopped"
            raise
        finally:
            self.say(f"{ending}: {job.description} ({duration(time.monotonic() - started)})")

    def _step(self, step: RunStep, change: Change, line: str) -> None:
        texts = {"started": shorten(step.text, 300), "output": line, "cached": "CACHED"}
        if change in texts:
            self.say(f"[{step.node}] {texts[change]}")


@dataclass(eq=False)
class _Row:
    job: Job
    started: float = field(default_factory=time.monotonic)
    last_lines: dict[RunStep, deque[str]] = field(default_factory=dict)  # Of each running step.

    def note(self, step: RunStep, change: Change, line: str) -> None:
        if change == "started":
            self.last_lines[step] = deque(maxlen=_LIVE_LINES)
        elif change == "output":
            self.last_lines[step].append(line.rstrip().rpartition("\r")[2])
        else:
            del self.last_lines[step]


class LiveDisplay(Display):
    """For a terminal: a row for each running job, and below it the last lines of its steps."""

    shows_summary = True

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[_Row] = []

    def opened(self) -> AbstractContextManager[object]:
        from rich.console import Console  # Slow to import.
        from rich.live import Live

        console = Console(stderr=True, force_terminal=True)
        self._live = Live(
            get_renderable=self._text, console=console, transient=True, redirect_stdout=False
        )
        return self._live

    @contextmanager
    def job(self, job: Job) -> Iterator[Listener]:
        self._rows.append(row := _Row(job))
        try:
            yield row.note
        finally:
            self._rows.remove(row)

    def say(self, text: str) -> None:
        if self._live.is_started:
            self.last_said = text
            self._live.console.out(text, highlight=False)
        else:
            super().say(text)

    def _text(self) -> Text:
        from rich.text import Text

        lines = []
        for row in list(self._rows):
            seconds = duration(time.monotonic() - row.started).rjust(11)
            lines.append(Text.assemble((seconds, "cyan"), "  ", (row.job.description, "bold")))
            for step, printed in list(row.last_lines.items()):
                lines.append(Text(f"  => [{step.node}] {shorten(step.text, 300)}"))
                lines += (Text(f"     {Text.from_ansi(one).plain}", "dim") for one in list(printed))
        return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


class JsonDisplay(Display):
    """BuildKit's `rawjson`: a line of JSON for each change, with a vertex for each job and step."""

    def __init__(self) -> None:
        super().__init__()
        self._vertexes: dict[object, dict[str, object]] = {}

    @contextmanager
    def job(self, job: Job) -> Iterator[Listener]:
        self._start(job, job.description)
        try:
            yield self._step
        except BaseException as error:
            self._complete(job, error=str(error) or "canceled")
            raise
        self._complete(job)

    def say(self, text: str) -> None:
        self._send("warnings", {"level": 1, "short": _encoded(text)})

    def _step(self, step: RunStep, change: Change, line: str) -> None:
        if change == "started":
            self._start(step, f"[{step.node}] {step.text}")
        elif change == "output":
            vertex, data = self._vertexes[step]["digest"], _encoded(f"{line}\n")
            self._send("logs", {"vertex": vertex, "stream": 1, "data": data, "timestamp": _now()})
        elif change in ("done", "cached"):
            self._complete(step, **({"cached": True} if change == "cached" else {}))
        else:
            self._complete(step, error=change)

    def _start(self, subject: object, name: str) -> None:
        vertex = f"sha256:{digest(name, id(subject), time.time())}"
        self._vertexes[subject] = {"digest": vertex, "name": name, "started": _now()}
        self._send("vertexes", self._vertexes[subject])

    def _complete(self, subject: object, **fields: object) -> None:
        self._send("vertexes", {**self._vertexes.pop(subject), "completed": _now(), **fields})

    def _send(self, kind: str, entry: object) -> None:
        self._write(json.dumps({kind: [entry]}))


def display_for(style: str) -> Display:
    """`style` is a value of --progress."""
    if style == "auto":
        style = os.environ.get("BUILDKIT_PROGRESS") or style
    if style == "tty" or (style == "auto" and sys.stderr.isatty() and not os.environ.get("CI")):
        return LiveDisplay()
    return {"quiet": Display, "none": Display, "rawjson": JsonDisplay}.get(style, PlainDisplay)()


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()


def _now() -> str:
    return datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")
