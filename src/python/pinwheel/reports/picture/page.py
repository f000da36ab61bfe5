"""The graph as one HTML page: page.html, with everything that it draws as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import Change
from pinwheel.graph.keys import Facts
from pinwheel.graph.nodes import Plan
from pinwheel.reports.picture import details
from pinwheel.reports.picture.boxes import Box, dependencies_of, fold
from pinwheel.reports.picture.layout import arrange
from pinwheel.text import shorten

# In pixels, for the fixed-width font of `.box` in page.html.
_TITLE_LETTER, _LETTER, _PADDING = 8.5, 7.3, 20
_TITLE_HEIGHT, _LINE_HEIGHT = 26, 15


def html(plan: Plan, facts: Mapping[Ref, Facts], changes: Mapping[Ref, Change]) -> str:
    """Self-contained and all ASCII. The same arguments give the same text."""
    data = json.dumps(_data(plan, facts, changes), separators=(",", ":"))
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="ascii")
    # With no `<`, nothing in the data can end its script element or open a comment.
    return template.replace("{{data}}", data.replace("<", "\\u003c"))


def _data(plan: Plan, facts: Mapping[Ref, Facts], changes: Mapping[Ref, Change]) -> dict[str, Any]:
    boxes = fold(plan, changes)
    homes = {ref: index for index, box in enumerate(boxes) for ref in box.instances}
    numbers = {ref: index for index, ref in enumerate(homes)}
    pins, texts = plan.pins, details.Texts()

    def instance(ref: Ref) -> dict[str, Any]:
        if ref.kind == "pin":
            own = {**details.of_pin(pins[ref.name]), "needs": []}
        else:
            node = plan.nodes[ref.name]
            dependencies = [
                (numbers[dependency], dependency == node.inputs[0])
                for dependency in dependencies_of(node)
            ]
            own = {**details.of_stage(node, texts), "needs": dependencies}
        return {
            "name": details.visible(ref.name),
            "box": homes[ref],
            "labels": details.pairs(boxes[homes[ref]].instances[ref]),
            **own,
            **details.of_facts(facts[ref], texts),
            "change": details.of_change(changes[ref], texts) if ref in changes else None,
        }

    instances = [instance(ref) for ref in homes]
    views = {"all": _view(boxes, range(len(boxes)))}
    if rebuilt := [index for index, box in enumerate(boxes) if box.rebuilt]:
        around = {
            *rebuilt,
            *(dependency for index in rebuilt for dependency in boxes[index].dependencies),
        }
        views["rebuilt"] = _view(boxes, sorted(around))
    return {
        "dockerfile": details.visible(plan.dockerfile),
        "boxes": [_face(box) for box in boxes],
        "instances": instances,
        "roots": [
            (numbers[Ref("stage", root.node)], details.pairs(root.labels)) for root in plan.roots
        ],
        "views": views,
        "texts": texts.all(),
    }


def _face(box: Box) -> dict[str, Any]:
    """What is written on a box. The page adds the counts, which follow its filters."""
    tags = {"pin": box.ref.kind == "pin", "unlocked": box.is_unlocked, "open": box.is_open}
    return {
        "name": details.visible(box.ref.name),
        "kind": box.ref.kind,
        "title": shorten(box.ref.name, 36),
        "base": shorten(box.base, 30),
        "tags": " ".join(tag for tag, applies in tags.items() if applies),
        "runs": box.runs,
        "target": box.is_target,
    }


def _size(box: Box) -> tuple[int, int]:
    face, total = _face(box), len(box.instances)
    counts = box.status if box.rebuilt else f"x{total}" if total > 1 else ""
    lines = [line for line in (face["base"], f"{counts} {face['tags']}".strip()) if line]
    width = max([len(face["title"]) * _TITLE_LETTER, *(len(line) * _LETTER for line in lines)])
    return math.ceil(width) + _PADDING, _TITLE_HEIGHT + len(lines) * _LINE_HEIGHT


def _view(boxes: Sequence[Box], shown: Sequence[int]) -> dict[str, Any]:
    local = {index: position for position, index in enumerate(shown)}
    dependencies = [
        [local[dependency] for dependency in boxes[index].dependencies if dependency in local]
        for index in shown
    ]
    layout = arrange([_size(boxes[index]) for index in shown], dependencies)
    return {
        "boxes": [(index, *place) for index, place in zip(shown, layout.rectangles)],
        "edges": [
            (
                shown[dependency],
                shown[user],
                boxes[shown[user]].dependencies[shown[dependency]],
                route,
            )
            for (dependency, user), route in layout.routes.items()
        ],
    }
