"""The graph folded to one box for each stage or pin, however many instances a matrix makes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import Change
from pinwheel.graph.nodes import FLAVOR, Node, Plan
from pinwheel.text import count


@dataclass
class Box:
    ref: Ref  # Named without axes.
    instances: dict[Ref, Mapping[str, str]] = field(default_factory=dict)  # With their labels.
    # By position in the list of boxes; true for a FROM.
    dependencies: dict[int, bool] = field(default_factory=dict)
    bases: dict[str, None] = field(default_factory=dict)
    rebuilt: int = 0
    runs: bool = False
    is_open: bool = False
    is_unlocked: bool = False
    is_target: bool = False

    @property
    def status(self) -> str:
        total = len(self.instances)
        verb = "changed" if self.ref.kind == "pin" else "rebuilt"
        if self.rebuilt:
            return f"{self.rebuilt} of {total} {verb}" if total > 1 else verb
        return count(total, "instance") if total > 1 else ""

    @property
    def base(self) -> str:
        if len(self.bases) > 1:
            return count(len(self.bases), "base image")
        return next(iter(self.bases), "")


def dependencies_of(node: Node) -> list[Ref]:
    """The stages and pins that a node depends on.

    A pin that answers to a build arg is in no slot of `inputs`.
    """
    stages = (Ref("stage", name) for name in node.dependencies)
    return list(dict.fromkeys([*stages, *(Ref("pin", pin.name) for pin in node.pins)]))


def _in_order(plan: Plan) -> list[Node]:
    """Lines say nothing across Dockerfiles, so there only the dependencies decide."""
    nodes = plan.nodes.values()
    if not any("#" in node.stage.name for node in nodes):
        return sorted(nodes, key=lambda node: node.stage.line)
    dependencies: dict[str, dict[str, None]] = {}
    for node in nodes:
        stages = (plan.nodes[dependency].stage.name for dependency in node.dependencies)
        dependencies.setdefault(node.stage.name, {}).update(dict.fromkeys(stages))
    ranks = {name: rank for rank, name in enumerate(TopologicalSorter(dependencies).static_order())}
    return sorted(nodes, key=lambda node: ranks[node.stage.name])


def fold(plan: Plan, changes: Mapping[Ref, Change]) -> list[Box]:
    """The pins, then the stages as the file has them, each after its dependencies."""
    boxes: list[Box] = []
    positions: dict[Ref, int] = {}
    homes: dict[Ref, int] = {}

    def add(ref: Ref, name: str, labels: Mapping[str, str]) -> Box:
        folded = Ref(ref.kind, name)
        homes[ref] = positions.setdefault(folded, len(boxes))
        if homes[ref] == len(boxes):
            boxes.append(Box(folded))
        box = boxes[homes[ref]]
        box.instances[ref] = labels
        box.rebuilt += ref in changes
        return box

    for pin in plan.pins.values():
        name, _, flavor = pin.name.partition("/")
        box = add(Ref("pin", pin.name), name, {FLAVOR: flavor} if flavor else {})
        box.is_unlocked |= not pin.checksum
    for node in _in_order(plan):
        box = add(Ref("stage", node.name), node.stage.name, node.labels)
        box.runs |= any(step.keyword == "RUN" for step in node.stage.steps)
        box.is_open |= node.is_open
        if node.inputs[0].kind == "image":
            box.bases[node.inputs[0].name] = None
        for dependency in dependencies_of(node):
            box.dependencies[homes[dependency]] = (
                box.dependencies.get(homes[dependency], False) or dependency == node.inputs[0]
            )

    targets = {homes[Ref("stage", root.node)] for root in plan.roots}
    # Where every stage is a target, the mark would say nothing.
    if len(targets) < sum(box.ref.kind == "stage" for box in boxes):
        for position in targets:
            boxes[position].is_target = True
    return boxes
