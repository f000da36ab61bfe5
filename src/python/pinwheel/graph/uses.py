"""How one stage uses another, and which uses make that one a stored stage."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pinwheel.dockerfile.stage import EPOCH
from pinwheel.graph.nodes import Node, Plan


class Use(NamedTuple):
    as_files: bool  # By COPY or a mount, not by FROM.
    by_collector: bool  # By a stage that only gathers files.
    shows_root: bool = False  # A RUN mounts its root folder, or that of a stage built on it.


def has_run(node: Node) -> bool:
    return any(step.keyword == "RUN" for step in node.stage.steps)


def is_alias(node: Node) -> bool:
    return not node.stage.steps


def is_stored(node: Node, uses: set[Use]) -> bool:
    # A stored image would fire its triggers, which its children already hold as steps.
    if is_alias(node) or node.stage.has_triggers:
        return False
    is_component = node.files_only or any(use.as_files and not use.by_collector for use in uses)
    return node.stage.is_open or is_component


def counts_by_files(node: Node, uses: set[Use]) -> bool:
    # Hashing a whole toolchain would not pay for a collector, whose own files are hashed next.
    return all(use.as_files and (node.files_only or not use.by_collector) for use in uses)


def shared_by_groups(
    plan: Plan, images: Mapping[str, Collection[str]], final: Collection[str]
) -> set[str]:
    """The nodes with a RUN that would fold into two groups of one image, and so run twice.

    One group can be a hit while the other is built, and two runs need not give the same. `images`
    are those that each node is made for, and `final` the nodes whose layers an image has.
    """
    found: set[str] = set()
    uses: dict[str, set[tuple[str, Use]]] = {}  # Each with the group that it is made in.
    for node in reversed([node for node in plan.nodes.values() if not node.platforms]):
        used = uses.get(node.name, set())
        groups = {node.name if is_stored(node, {use}) else group for group, use in used}
        reached = [image for group in groups for image in images[group]]
        # Stored, it would keep real times for later steps, and its image have no fixed digest.
        is_dated = node.name in final and EPOCH in node.stage.settings
        can_be_stored = not (is_dated or node.stage.has_triggers)
        if len(reached) > len({*reached}) and has_run(node) and can_be_stored:
            found.add(node.name)
        if node.name in found or not groups:
            groups = {node.name}
        for index, ref in enumerate(node.inputs):
            if ref.kind == "stage":
                own = {(group, Use(index > 0, node.files_only)) for group in groups}
                uses.setdefault(ref.name, set()).update(used if used and is_alias(node) else own)
    return found
