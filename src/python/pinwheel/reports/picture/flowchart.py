"""The graph as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import Change
from pinwheel.graph.nodes import Plan
from pinwheel.reports.picture.boxes import Box, fold
from pinwheel.text import shorten

# Even inside quotes Mermaid acts on Markdown, HTML, `%%` and `direction TB`.
_UNSAFE = re.compile(r"[^A-Za-z0-9/-]|^-|-(?=-)")
# Once it has decoded the escapes, it acts on `$$`, `\n`, `fa:fa-` and its own marks for escapes.
# A space of no width breaks these up.
_ACTIVE = re.compile(r"[$\\\ufb02\xb6]|:(?=fa-)")
_REBUILT = "classDef rebuilt fill:#ffe3c7,stroke:#b8440a,stroke-width:3px,color:#3d1500"


def mermaid(plan: Plan, changes: Mapping[Ref, Change]) -> str:
    """One box a stage. A solid arrow is a FROM; a dotted one a COPY, a mount or a pin."""
    boxes = fold(plan, changes)
    # Numbered ids, since a stage may be called `end` or `class`.
    lines = [f"n{index}{_shape(box)}" for index, box in enumerate(boxes)]
    for index, box in enumerate(boxes):
        for dependency, is_from in box.dependencies.items():
            lines.append(f"n{dependency} {'-->' if is_from else '-.->'} n{index}")
    if rebuilt := [f"n{index}" for index, box in enumerate(boxes) if box.rebuilt]:
        lines += [_REBUILT, f"class {','.join(rebuilt)} rebuilt"]
    return "flowchart LR\n" + "".join(f"    {line}\n" for line in lines)


def _shape(box: Box) -> str:
    name = _text(box.ref.name)
    if box.ref.kind == "pin":
        lines = [f"pin {name}", "unlocked" if box.is_unlocked else "", box.status]
        start, end = "([", "])"
    else:
        base = _text(box.base) if len(box.bases) == 1 else box.base
        lines = [name, base and f"FROM {base}", box.status]
        start, end = ("[[", "]]") if box.is_target else ("[", "]")
    return f'{start}"{"<br>".join(filter(None, lines))}"{end}'


def _text(text: str) -> str:
    inert = _ACTIVE.sub("\\g<0>\u200b", shorten(text))
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", inert)
