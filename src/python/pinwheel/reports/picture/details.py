"""What the page says about one instance of a stage or pin when it is selected."""

from __future__ import annotations

import heapq
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pinwheel.dockerfile.stage import Ref, Step
from pinwheel.graph.causes import Change
from pinwheel.graph.keys import Facts
from pinwheel.graph.nodes import Node, Pin
from pinwheel.graph.private_values import shown
from pinwheel.text import redact

MOST_FILES = 40

# Controls but for tab and newline, marks that reorder text, and bytes that were not UTF-8.
_INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Fit for a page that gets passed around: nothing hidden, and no password of a URL."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], redact(shown(text)))


class Texts:
    """Numbers each distinct text, since the instances of a stage repeat most of its steps."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers))

    def all(self) -> list[str]:
        return [visible(text) for text in self._numbers]


def of_stage(node: Node, texts: Texts) -> dict[str, Any]:
    stage = node.shown_stage
    # A pin often shares its name with a stage, so it goes by its context, as in the Dockerfile.
    contexts = {Ref("pin", pin.name): pin.context for pin in node.pins}
    names = [contexts.get(ref, ref.name or ref.kind) for ref in stage.inputs]
    args = [_arg(step.text, step.assigns) for step in stage.steps if step.keyword == "ARG"]
    steps = [(stage.line, f"FROM {names[0]}")]
    steps += [(step.line, _text(step, names)) for step in stage.steps]
    return {
        "open": node.is_open,
        "images": [visible(ref.name) for ref in node.inputs if ref.kind == "image"],
        "folders": [visible(ref.name) for ref in node.inputs if ref.kind == "folder"],
        "args": args,
        "settings": pairs({"platform": stage.platform, **stage.settings}),
        "steps": [(line, texts.number(text)) for line, text in steps],
        "notes": [visible(note) for note in stage.notes],
    }


def of_pin(pin: Pin) -> dict[str, Any]:
    fields = {
        "file": pin.file,
        **pin.shown.fields,
        "context": pin.context,
        "build args": ", ".join(pin.args.values()),
    }
    return {
        "settings": pairs({name: value for name, value in fields.items() if value}),
        "notes": [] if pin.checksum else ["Unlocked: it must be locked before it builds."],
    }


def of_facts(facts: Facts, texts: Texts) -> dict[str, Any]:
    files = [texts.number(path) for path in heapq.nsmallest(MOST_FILES, facts.files)]
    return {"key": facts.key, "files": files, "fileCount": len(facts.files)}


def of_change(change: Change, texts: Texts) -> dict[str, Any]:
    return {
        "causes": [texts.number(cause) for cause in change.causes],
        "chain": [texts.number(name) for name in change.chain],
    }


def pairs(values: Mapping[str, str]) -> list[tuple[str, str]]:
    """Names and values as pairs.

    In an object, JavaScript would reorder numbers and act on `__proto__`.
    """
    return [(visible(name), visible(value)) for name, value in values.items()]


def _text(step: Step, names: list[str]) -> str:
    return replace(step, text=shown(step.text)).filled(names).rstrip("\n")


def _arg(text: str, assigns: tuple[tuple[str, str], ...]) -> tuple[str, str | None]:
    """The value is the Dockerfile word that BuildKit is given, quotes included."""
    if not assigns:
        return visible(text.removeprefix("ARG ").strip()), None
    name, word = assigns[0]
    return visible(name), visible(word)
