"""An impact as text, JSON, Markdown for a pull request, or a GitHub Actions matrix."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

from pinwheel.graph.impact import Change
from pinwheel.text import count, duration, redact, shorten

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_COMMENT = 60_000


@dataclass(frozen=True)
class Entry:
    family: str  # Entries that differ only in their variant share a line.
    variant: str
    fields: Mapping[str, Any]  # What names it in JSON.
    change: Change | None
    seconds: float | None = None  # What its last build took.


@dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]  # Each after its needs.
    jobs: Sequence[Mapping[str, str]]
    notes: Sequence[str]

    @property
    def rebuilt(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.change]


class _Line(NamedTuple):
    family: str
    variants: str
    after: str
    cost: str


def as_json(report: Report) -> str:
    rebuild = [
        {
            **entry.fields,
            "reason": redact(change.reason),
            "causes": [redact(cause) for cause in change.causes],
            "chain": change.chain,
            "runs": change.runs and dict(zip(("again", "all"), change.runs)),
            "seconds": entry.seconds,
        }
        for entry in report.entries
        if (change := entry.change)
    ]
    reuse = [entry.fields for entry in report.entries if not entry.change]
    return json.dumps({"rebuild": rebuild, "reuse": reuse, "notes": report.notes}, indent=2) + "\n"


def as_github(report: Report) -> str:
    """One line, as `$GITHUB_OUTPUT` needs."""
    return json.dumps({"include": report.jobs}) + "\n"


def as_text(report: Report) -> str:
    out: list[str] = []
    for causes, lines in _groups(report).items():
        out += causes
        rows = [
            (line.family, line.variants, line.cost, line.after and f"after {line.after}")
            for line in lines
        ]
        widths = [min(max(map(len, column)), 50) for column in zip(*rows)]
        for row in rows:
            cells = (cell.ljust(width) for cell, width in zip(row, widths) if width)
            out.append(f"  {'  '.join(cells)}".rstrip())
    out += [_total(report), *(f"Note: {note}" for note in report.notes)]
    return "".join(f"{line}\n" for line in out)


def as_markdown(report: Report) -> str:
    out = [f"**{_total(report)}**"]
    for causes, lines in _groups(report).items():
        out += ["", "<br>".join(map(_code, causes)), ""]
        for line in lines:
            parts = [_code(line.family), line.variants and f"({_code(line.variants)})"]
            parts += [line.after and f"after {_code(line.after)}", line.cost and f"- {line.cost}"]
            out.append("- " + " ".join(filter(None, parts)))
    if report.notes:
        out += ["", "Notes:", "", *(f"- {_code(note)}" for note in report.notes)]
    size = 0
    for index, text in enumerate(out):
        if (size := size + len(text) + 1) > _LONGEST_COMMENT:
            out[index:] = ["", f"And {count(len(out) - index, 'more line')}."]
            break
    return "\n".join(out) + "\n"


FORMATS: Mapping[str, Callable[[Report], str]] = {
    "text": as_text,
    "json": as_json,
    "markdown": as_markdown,
    "github": as_github,
}


def _groups(report: Report) -> dict[tuple[str, ...], list[_Line]]:
    """By what differs at the start of the chain."""
    groups: dict[tuple[str, ...], dict[tuple[str, str], list[Entry]]] = {}
    for entry in report.entries:
        if entry.change:
            chain = [name.split("/")[0] for name in entry.change.chain]
            causes = tuple(redact(f"{chain[0]}: {cause}") for cause in entry.change.causes)
            after = chain[-2] if len(chain) > 1 else ""
            groups.setdefault(causes, {}).setdefault((entry.family, after), []).append(entry)
    sizes = Counter(entry.family for entry in report.entries)

    def line(family: str, after: str, entries: list[Entry]) -> _Line:
        variants = ", ".join(shorten(entry.variant, 200) for entry in entries)
        times = [entry.seconds for entry in entries if entry.seconds is not None]
        shown = f"all {len(entries)}" if len(entries) == sizes[family] > 1 else variants
        cost = [duration(sum(times))] if times else []
        again, total = max((e.change and e.change.runs) or (0, 0) for e in entries)
        cost += [f"{again} of {count(total, 'RUN')}"] * (again < total)
        return _Line(shorten(family, 200), shown, after, ", ".join(cost))

    return {
        causes: [line(*key, entries) for key, entries in lines.items()]
        for causes, lines in groups.items()
    }


def _total(report: Report) -> str:
    rebuilt = report.rebuilt
    text = f"Rebuild {len(rebuilt)}, reuse {len(report.entries) - len(rebuilt)}."
    if times := [entry.seconds for entry in rebuilt if entry.seconds is not None]:
        text += f" Expect {duration(sum(times))} for the {len(times)} with a past build."
    return text


def _code(text: str) -> str:
    """Nothing in a code span is markup, a mention or a link."""
    text = shorten(text, 2000)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * (len(fence) > 1)
    return f"{fence}{pad}{text}{pad}{fence}"
