"""The difference of two images as text, as JSON, and as Markdown for release notes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

from pinwheel.bump import markdown
from pinwheel.release.diff import Change, Difference
from pinwheel.text import capped, count, shorten, size_text

_MOST_ROWS = 200


def as_json(found: Difference) -> str:
    whole = _json_of(found)
    if found.other_platforms:
        whole["other_platforms"] = [*map(_json_of, found.other_platforms)]
    return json.dumps(whole, indent=2) + "\n"


def as_text(found: Difference) -> str:
    return _for_each_platform(found, _text_of, lambda platform: f"For {shorten(platform)}:\n")


def as_markdown(found: Difference) -> str:
    return _for_each_platform(found, _markdown_of, lambda name: f"## {markdown.code(name)}\n\n")


def _for_each_platform(
    found: Difference, report: Callable[[Difference], str], heading: Callable[[str], str]
) -> str:
    if not found.other_platforms:
        return report(found)
    return "\n".join(heading(one.platform) + report(one) for one in (found, *found.other_platforms))


def _json_of(found: Difference) -> dict[str, Any]:
    return {
        **({"platform": found.platform} if found.platform else {}),
        "from": found.old.digest,
        "to": found.new.digest,
        "source": {"from": found.source.old, "to": found.source.new},
        **{name: [*map(_fields, changes)] for name, changes in _parts(found).items()},
        "layers": {"added": found.added_layers, "removed": found.removed_layers},
        "pull_bytes": found.pull_bytes,
        "classic_pull_bytes": found.classic_pull_bytes,
        "notes": found.notes,
    }


def _text_of(found: Difference) -> str:
    def plain(text: str) -> str:
        return shorten(text, 200)

    lines = [_summary(found, plain)]
    for name, changes in _parts(found).items():
        lines += [name.capitalize()] if changes else []
        for change in changes:
            lines += [
                f"  {_line(change, plain)}",
                *(f"    {row}" for row in _commits(change, plain)),
            ]
    return "".join(f"{line}\n" for line in (*lines, *(f"Note: {note}" for note in found.notes)))


def _markdown_of(found: Difference) -> str:
    parts = [_summary(found, markdown.code)]
    for name, changes in _parts(found).items():
        rows = (
            "\n  - ".join([_line(change, markdown.code), *_commits(change, markdown.code)])
            for change in changes
        )
        parts += markdown.section(name.capitalize(), list(rows), _MOST_ROWS)
    return "\n\n".join([*parts, *markdown.section("Notes", found.notes)]) + "\n"


FORMATS: Mapping[str, Callable[[Difference], str]] = {
    "text": as_text,
    "json": as_json,
    "markdown": as_markdown,
}


def _parts(found: Difference) -> dict[str, Sequence[Change]]:
    return {"pins": found.pins, "packages": found.packages, "settings": found.settings}


def _fields(change: Change) -> dict[str, Any]:
    found: dict[str, Any] = {"name": change.name, "from": change.old, "to": change.new}
    for name, commits in (("added", change.added), ("removed", change.removed)):
        if commits is not None:
            found[name] = [{"commit": one.sha, "subject": one.subject} for one in commits]
    return found


def _summary(found: Difference, quote: Callable[[str], str]) -> str:
    if found.old.digest == found.new.digest:
        text = "They are the same image."
    else:
        layers = count(len(found.added_layers), "new layer")
        text = f"A user of the first pulls {size_text(found.pull_bytes)}, in {layers}."
        if found.classic_pull_bytes != found.pull_bytes:
            text += f" With Docker's classic store it is {size_text(found.classic_pull_bytes)}."
    old, new = found.source.old, found.source.new
    return text + (
        f" Built from {quote(old)}, then {quote(new)}." if old and new != old and new else ""
    )


def _line(change: Change, quote: Callable[[str], str]) -> str:
    if change.old is None or change.new is None:
        verb, value = ("added", change.new) if change.old is None else ("removed", change.old)
        return f"{quote(change.name)}: {verb}, {quote(value or '')}"
    return f"{quote(change.name)}: {quote(change.old)} -> {quote(change.new)}"


def _commits(change: Change, quote: Callable[[str], str]) -> Iterator[str]:
    for word, commits in (("", change.added), ("no longer: ", change.removed)):
        rows = [f"{word}{quote(one.sha[:12])} {quote(one.subject)}" for one in commits or ()]
        yield from capped(rows, _MOST_ROWS)
