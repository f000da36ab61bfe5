"""An impact as text, JSON, Markdown for a pull request, or a GitHub Actions matrix."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Callable, Literal, NamedTuple

from pinwheel.graph.causes import Change
from pinwheel.graph.forecast import Forecast
from pinwheel.graph.nodes import Node, without_axes
from pinwheel.text import capped, count, duration, redact, shorten, size_text
from pinwheel.workspace.project import Project

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_COMMENT = 60_000
_LONGEST_LIST = 12

Kind = Literal[
    "pin", "open stage", "locked stage", "compile", "copy", "alias", "image", "wheel", "test"
]
# What takes time, in the order of a build.
_COSTLY: Sequence[Kind] = ("open stage", "locked stage", "compile", "image", "wheel", "test")


def kind_of(node: Node) -> Kind:
    """A stage that runs commands with no network counts as a compile."""
    if node.stage.is_open:
        return "locked stage" if node.lock else "open stage"
    if any(step.keyword == "RUN" for step in node.stage.steps):
        return "compile"
    return "copy" if node.stage.steps else "alias"


@dataclass(frozen=True)
class Entry:
    base_address: str  # Entries that differ only in their variant share a line.
    variant: str
    fields: Mapping[str, Any]  # What names it in JSON.
    change: Change | None
    seconds: float | None = None  # What its last build took.
    kind: Kind = "copy"
    key: str = ""  # Of a stage. Those with one key are built once.


@dataclass(frozen=True)
class Removal:
    """A target that the old revision had."""

    base_address: str
    variant: str
    kind: Kind


@dataclass(frozen=True)
class Republication:
    """An image that stays as it is, and needs only new names, labels or annotations."""

    address: str
    reason: str
    names: Sequence[str]


@dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]  # Each after its dependencies.
    jobs: Sequence[Mapping[str, str]]
    notes: Sequence[str]
    removed: Sequence[Removal] = ()
    images: Sequence[str] = ()  # Those that rebuild and have no entry, since no target names them.
    forecast: Forecast = field(default_factory=Forecast)
    republished: Sequence[Republication] = ()
    pin_moves: Sequence[str] = ()  # In Markdown, the commits that each moved pin brings.
    stages_of_jobs: Sequence[Sequence[tuple[Project, str]]] = ()  # The nodes that each one wants.

    @property
    def cost(self) -> dict[Kind, int]:
        """How much there is to do of each kind that takes time."""
        distinct = {(entry.kind, entry.key or id(entry)) for entry in self.rebuilt}
        found = Counter(kind for kind, _ in distinct)
        found["image"] += len(self.images)
        return {kind: found[kind] for kind in _COSTLY}

    @property
    def rebuilt(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.change]


class _Line(NamedTuple):
    base_address: str
    variants: str
    after: str
    cost: str


def as_json(report: Report) -> str:
    rebuild = [
        {
            **entry.fields,
            "kind": entry.kind,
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
    removed = [{"address": f"{r.base_address}#{r.variant}", "kind": r.kind} for r in report.removed]
    whole = {
        "cost": report.cost,
        "expected": asdict(report.forecast),
        "rebuild": rebuild,
        "republish": [asdict(image) for image in report.republished],
        "reuse": reuse,
        "removed": removed,
        "notes": report.notes,
    }
    return json.dumps(whole, indent=2) + "\n"


def as_github(report: Report) -> str:
    """One line, as `$GITHUB_OUTPUT` needs."""
    return json.dumps({"include": report.jobs}) + "\n"


def as_text(report: Report) -> str:
    out = [headline] if (headline := _headline(report)) else []
    for causes, lines in _groups(report).items():
        out += causes
        rows = [
            (line.base_address, line.variants, line.cost, line.after and f"after {line.after}")
            for line in lines
        ]
        widths = [min(max(map(len, column)), 50) for column in zip(*rows)]
        for row in rows:
            cells = (cell.ljust(width) for cell, width in zip(row, widths) if width)
            out.append(f"  {'  '.join(cells)}".rstrip())
    if report.republished:
        out += ["Only to republish", *(f"  {one}  {why}" for one, why in _republished(report))]
    if report.removed:
        out += [
            "No longer built",
            *(f"  {base_address}  {names}" for base_address, names in _removals(report)),
        ]
    out += [
        _total(report),
        *_expected(report.forecast),
        *(f"Note: {note}" for note in report.notes),
    ]
    return "".join(f"{line}\n" for line in out)


def as_markdown(report: Report) -> str:
    headline = _headline(report)
    out = [f"**{headline}.** {_total(report)}" if headline else f"**{_total(report)}**"]
    out += _expected(report.forecast)
    for title, names in _products(report).items():
        out += ["", f"{title}:", "", *_folded([f"- {name}" for name in names])]
    for causes, lines in _groups(report).items():
        rows = []
        for line in lines:
            parts = [_code(line.base_address), line.variants and f"({_code(line.variants)})"]
            parts += [line.after and f"after {_code(line.after)}", line.cost and f"- {line.cost}"]
            rows.append("- " + " ".join(filter(None, parts)))
        out += ["", "<br>".join(map(_code, causes)), "", *_folded(rows)]
    sections = {
        "Only to republish": [f"- {_code(one)}: {_code(why)}" for one, why in _republished(report)],
        "No longer built": [f"- {_code(one)} ({_code(names)})" for one, names in _removals(report)],
        "Notes": [f"- {_code(note)}" for note in report.notes],
    }
    for title, rows in sections.items():
        out += ["", f"{title}:", "", *_folded(rows)] if rows else []
    out += [line for move in report.pin_moves for line in ("", *move.splitlines())]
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


def _products(report: Report) -> dict[str, list[str]]:
    """What is built or tested anew, in Markdown. Those of one generator share a line."""
    found: dict[str, list[str]] = {"Images": [_code(name) for name in report.images]}
    for kind, title in (("image", "Images"), ("wheel", "Wheels"), ("test", "Tests")):
        variants: dict[str, list[str]] = {}
        for entry in (entry for entry in report.rebuilt if entry.kind == kind):
            variants.setdefault(entry.base_address, []).extend(filter(None, [entry.variant]))
        for base_address, own in variants.items():
            listed = f" ({', '.join(capped([_code(one) for one in own], 20))})" if own else ""
            found.setdefault(title, []).append(_code(base_address) + listed)
    return {title: names for title, names in found.items() if names}


def _folded(rows: Sequence[str]) -> list[str]:
    """A long list shows its start, and the rest on a click."""
    if len(rows) <= _LONGEST_LIST:
        return [*rows]
    shown, rest = rows[: _LONGEST_LIST // 2], rows[_LONGEST_LIST // 2 :]
    summary = f"<details><summary>And {len(rest)} more</summary>"
    return [*shown, "", summary, "", *rest, "", "</details>"]


def _republished(report: Report) -> list[tuple[str, str]]:
    return [(shorten(one.address, 200), shorten(one.reason, 600)) for one in report.republished]


def _groups(report: Report) -> dict[tuple[str, ...], list[_Line]]:
    """The report's lines, grouped by what differs at the start of the chain."""
    groups: dict[tuple[str, ...], dict[tuple[str, str], list[Entry]]] = {}
    aliases = {
        entry.base_address.rpartition("#")[2] for entry in report.entries if entry.kind == "alias"
    }
    for entry in report.entries:
        # An alias does nothing, so it is shown only where it is the cause.
        if entry.change and (entry.kind != "alias" or len(entry.change.chain) == 1):
            first, *rest = map(without_axes, entry.change.chain)
            chain = [first, *(name for name in rest[:-1] if name not in aliases), *rest[-1:]]
            causes = tuple(redact(f"{chain[0]}: {cause}") for cause in entry.change.causes)
            after = chain[-2] if len(chain) > 1 else ""
            groups.setdefault(causes, {}).setdefault((entry.base_address, after), []).append(entry)
    sizes = Counter(entry.base_address for entry in report.entries)

    def line(base_address: str, after: str, entries: list[Entry]) -> _Line:
        variants = ", ".join(shorten(entry.variant, 200) for entry in entries)
        times = [entry.seconds for entry in entries if entry.seconds is not None]
        shown = f"all {len(entries)}" if len(entries) == sizes[base_address] > 1 else variants
        cost = [duration(sum(times))] if times else []
        again, total = max((e.change and e.change.runs) or (0, 0) for e in entries)
        cost += [f"{again} of {count(total, 'RUN')}"] if again < total else []
        return _Line(shorten(base_address, 200), shown, after, ", ".join(cost))

    return {
        causes: [line(*key, entries) for key, entries in lines.items()]
        for causes, lines in groups.items()
    }


def _headline(report: Report) -> str:
    """The counts, like `8 compiles, 8 images, 8 tests`.

    Empty if nothing takes time, and nothing goes.
    """
    renamed = f"{len(report.republished)} to republish" if report.republished else ""
    text = ", ".join(filter(None, (_counts(report.cost), renamed)))
    if gone := _counts(Counter(removal.kind for removal in report.removed)):
        return f"{text}; takes away {gone}" if text else f"Takes away {gone}"
    return text


def _counts(found: Mapping[Kind, int]) -> str:
    return ", ".join(count(found[kind], kind) for kind in _COSTLY if found[kind])


def _removals(report: Report) -> list[tuple[str, str]]:
    variants: dict[str, list[str]] = {}
    for removal in report.removed:
        variants.setdefault(removal.base_address, []).append(shorten(removal.variant, 200))
    return [
        (shorten(base_address, 200), ", ".join(names)) for base_address, names in variants.items()
    ]


def _total(report: Report) -> str:
    counted = [entry for entry in report.entries if entry.kind != "alias"]
    rebuilt = [entry for entry in counted if entry.change]
    text = f"Rebuild {len(rebuilt)}, reuse {len(counted) - len(rebuilt)}."
    if times := [entry.seconds for entry in report.rebuilt if entry.seconds is not None]:
        text += f" Expect {duration(sum(times))} for the {len(times)} with a past build."
    return text


def _expected(forecast: Forecast) -> list[str]:
    found = []
    if forecast.seconds is not None:
        least = "at least " if forecast.unknown else ""
        found.append(f"The longest path takes {least}{duration(forecast.seconds)}.")
    if forecast.disk_bytes is not None:
        found.append(f"The new layers need at least {size_text(forecast.disk_bytes)} of disk.")
    if forecast.pull_bytes is not None:
        found.append(f"A user pulls up to {size_text(forecast.pull_bytes)}.")
    return [" ".join(found)] if found else []


def _code(text: str) -> str:
    """A Markdown code span, in which nothing is markup, a mention or a link."""
    text = shorten(text, 2000)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if len(fence) > 1 else ""
    return f"{fence}{pad}{text}{pad}{fence}"
