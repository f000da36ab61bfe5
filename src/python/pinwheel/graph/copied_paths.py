"""The stages that are read only by `COPY --from` of known paths, which can then stand for them.

Copying a path out of a stage and then out of that copy gives what one COPY gives. That does not
hold for a mount, which shows a folder's own mode, nor for a path inside another that is copied,
since it can lead through a link.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from pinwheel.dockerfile.patterns import has_wildcard
from pinwheel.dockerfile.stage import InputRead, ReadKind
from pinwheel.graph.nodes import Node, Plan

# What needs no quotes in a Dockerfile. Only the last part can be a pattern.
_PLAIN_PATH = re.compile(r"([\w.@+,=-]+/)*[\w.@+,=*?-]+", re.ASCII)


def copied_paths(plan: Plan) -> dict[str, tuple[str, ...]]:
    """The paths that the plan's other stages read of each node.

    One that is needed whole has none.
    """
    found: dict[str, set[str]] = {}
    for node in plan.nodes.values():
        for name, path in _reads_of(node):
            found.setdefault(name, set()).add(path)
    return {
        name: tuple(sorted(paths))
        for name, paths in found.items()
        if not plan.nodes[name].files_only and _are_apart(paths)
    }


def place_of(path: str) -> str:
    """The file or folder that holds all that the path gives."""
    return path.rpartition("/")[0] if has_wildcard(path) else path


def how_copied(path: str) -> ReadKind:
    """The one way in which a partial image can be read at that path."""
    return "copy into a folder" if has_wildcard(path) else "copy"


def _reads_of(node: Node) -> Iterator[tuple[str, str]]:
    """The nodes that it reads, each with a path. That is empty where only the whole will do."""
    stage = node.stage
    is_filtered = any(step.keyword == "COPY" and "--exclude" in step.text for step in stage.steps)
    paths = [(read.slot, "" if is_filtered else _path_of(read)) for read in stage.input_reads]
    known = set() if stage.reads_anything else {slot for slot, _ in paths} - {0}
    paths += [(slot, "") for slot in range(len(node.inputs)) if slot not in known]
    return (
        (node.inputs[slot].name, path) for slot, path in paths if node.inputs[slot].kind == "stage"
    )


def _path_of(read: InputRead) -> str:
    is_plain = read.how == how_copied(read.path) and _PLAIN_PATH.fullmatch(read.path)
    return read.path if is_plain else ""


def _are_apart(paths: Collection[str]) -> bool:
    # In this order, a folder comes right before whatever is inside it.
    places = sorted(f"{place_of(path)}/" for path in paths)
    overlap = (later.startswith(earlier) for earlier, later in zip(places, places[1:]))
    return "/" not in places and not any(overlap)
