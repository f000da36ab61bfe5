"""Puts the repository's own images in place of the names that a Dockerfile has for them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.references import familiar
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.nodes import Node, Plan

# Starts the name of an image that is given by its target, as in a bake file.
BY_TARGET = "target:"


@dataclass(frozen=True)
class Linked:
    title: str  # The target that builds it.
    nodes: Mapping[str, str]  # By platform, `project#node`.


def with_links(plan: Plan, links: Mapping[str, Linked]) -> Plan:
    """The plan with other Dockerfiles' images in place of names.

    `links` is by the familiar form of each name.
    """
    if not links:
        return plan
    nodes = {}
    for name, node in plan.nodes.items():
        inputs = list(node.inputs)
        for slot, ref in enumerate(node.inputs):
            if ref.kind == "image" and (linked := links.get(familiar(ref.name))):
                inputs[slot] = Ref("link", _for_platform(linked, node, slot, plan.dockerfile))
        nodes[name] = replace(node, inputs=tuple(inputs))
    return replace(plan, nodes=nodes)


def _for_platform(linked: Linked, node: Node, slot: int, dockerfile: str) -> str:
    stage = node.stage
    wanted = {normal_platform(stage.platform)} if not slot else set()
    if slot or slot in stage.source_slots:
        wanted.add(normal_platform(stage.source_platform))
    if slot and len(linked.nodes) == 1:  # Files are copied from whatever platform there is.
        return next(iter(linked.nodes.values()))
    if lacking := sorted(wanted - linked.nodes.keys()):
        cause = (
            f"{stage.name} needs {linked.title} for {lacking[0]}, "
            f"and that is built for {', '.join(linked.nodes)}."
        )
        raise InputError(cause, f"add the platform to {linked.title}.", dockerfile, stage.line)
    if len(wanted) > 1:
        cause = f"{stage.name} starts from {linked.title}, and copies from another platform of it."
        raise InputError(cause, "copy from a stage that starts from it.", dockerfile, stage.line)
    return linked.nodes[wanted.pop()]
