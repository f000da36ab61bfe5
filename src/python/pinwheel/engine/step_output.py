"""Reads BuildKit's plain progress, and says what each RUN of the user's is doing."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Callable, Literal

# BuildKit names no stage where a file has only one.
_HEADER = re.compile(r"#(\d+) \[(?:\S+/\S+ )?([\w.-]+ )? *(\d+)/(\d+)\] ")
_NEWS = re.compile(r"#(\d+) (?:\d+\.\d+ (.*)|(DONE|CACHED|ERROR|CANCELED)\b.*)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class RunStep:
    """One RUN of a build. Its text has no ARG expanded, and so shows no private value."""

    node: str
    text: str


Change = Literal["started", "output", "done", "cached", "failed", "canceled"]
# It is told of each change of a step. With "output" comes one line.
Listener = Callable[[RunStep, Change, str], None]
# By the name of a stage, each step that BuildKit numbers. None for one that is no RUN.
NumberedSteps = Mapping[str, Sequence["RunStep | None"]]

_ENDINGS: Mapping[str, Change] = {
    "DONE": "done",
    "CACHED": "cached",
    "ERROR": "failed",
    "CANCELED": "canceled",
}


class StepReader:
    """Follows the output of one call of BuildKit."""

    def __init__(self, steps: NumberedSteps, listener: Listener) -> None:
        self._steps, self._listener = steps, listener
        self._running: dict[str, RunStep] = {}  # By BuildKit's number.
        self._seen: set[str] = set()

    def read_line(self, line: str) -> None:
        if header := _HEADER.match(line):
            # Counted from the end, since the FROM and a base's triggers may have numbers too.
            stage = header[2].strip() if header[2] else next(iter(self._steps), "")
            steps, from_end = self._steps.get(stage, ()), int(header[4]) - int(header[3])
            step = steps[-1 - from_end] if 0 <= from_end < len(steps) else None
            if step and header[1] not in self._seen:  # A header is repeated after each pause.
                self._seen.add(header[1])
                self._running[header[1]] = step
                self._listener(step, "started", "")
        elif (news := _NEWS.match(line)) and news[1] in self._running:
            if news[3]:
                self._listener(self._running.pop(news[1]), _ENDINGS[news[3]], "")
            else:
                self._listener(self._running[news[1]], "output", news[2])


def finished_nodes(steps: NumberedSteps, output: str) -> frozenset[str]:
    """The nodes whose last RUN has succeeded, by the output of a call."""
    succeeded: set[RunStep] = set()

    def note(step: RunStep, change: Change, _: str) -> None:
        if change in ("done", "cached"):
            succeeded.add(step)

    reader = StepReader(steps, note)
    for line in output.splitlines():
        reader.read_line(line)
    runs = ([step for step in stage if step] for stage in steps.values())
    return frozenset(own[-1].node for own in runs if own and own[-1] in succeeded)
