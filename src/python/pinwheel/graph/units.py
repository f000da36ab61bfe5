"""Which stages are stored by themselves, and which are built as part of their consumer."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pinwheel.dockerfile.stage import Ref, slot
from pinwheel.graph.nodes import Node, Plan


@dataclass(frozen=True)
class Unit:
    """One call of BuildKit: a stored node, and before it the nodes that fold into it."""

    dockerfile: str
    nodes: tuple[Node, ...]
    # The pins, images and stored nodes that it starts from. True where only their files count.
    needs: Mapping[Ref, bool]
    # A later step can compare the times of its files, as `make` does, so they must stay real.
    keeps_times: bool = False
    reads_times: bool = False  # One of its RUNs can see the files of a sealed need of that kind.

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def is_open(self) -> bool:
        return any(node.stage.is_open for node in self.nodes)

    def foreign_sources(self, node: Node) -> list[int]:
        """The slots of the images that a node reads for another platform than the result's."""
        if node.stage.source_platform == self.root.stage.platform:
            return []
        return sorted(i for i in node.stage.source_slots if node.inputs[i].kind == "image")


class _Use(NamedTuple):
    as_files: bool  # By COPY or a mount, not by FROM.
    by_collector: bool  # By a stage that only gathers files.


class Units:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._order = {name: index for index, name in enumerate(plan.nodes)}

    def of(self, name: str) -> Unit:
        uses: dict[str, set[_Use]] = {name: set()}
        needs: dict[Ref, bool] = {}
        nodes = []
        # Last first, so that all of a node's uses are known when its turn comes.
        queue = [(-self._order[name], name)]
        while queue:
            node = self._plan.nodes[heapq.heappop(queue)[1]]
            used = uses[node.name]
            if used and _is_stored(node, used):
                needs[Ref("stage", node.name)] = _counts_by_files(node, used)
                continue
            nodes.append(node)
            for index, ref in enumerate(node.inputs):
                if ref.kind in ("pin", "image"):
                    needs[ref] = ref.kind == "pin"
                elif ref.kind == "stage":
                    if ref.name not in uses:
                        heapq.heappush(queue, (-self._order[ref.name], ref.name))
                    passed_on = used if _is_alias(node) else None
                    own = {_Use(index > 0, node.files_only)}
                    uses.setdefault(ref.name, set()).update(passed_on or own)
        timed = (ref.name for ref in needs if ref.kind == "stage" and ref.name in self._timed)
        reads_times = any(map(_has_run, nodes)) and any(timed)
        keeps_times = name in self._timed
        return Unit(self._plan.dockerfile, tuple(reversed(nodes)), needs, keeps_times, reads_times)

    @cached_property
    def _timed(self) -> set[str]:
        """The sealed nodes that can be stored for a consumer, and whose files reach a RUN."""
        seen, copied = set[str](), set[str]()
        for node in reversed(list(self._plan.nodes.values())):
            steps = node.stage.steps
            runs = [index for index, step in enumerate(steps) if step.keyword == "RUN"]
            early = "".join(step.text for step in steps[: max(runs, default=-1) + 1])
            for index, ref in enumerate(node.inputs):
                if ref.kind != "stage":
                    continue
                if node.name in seen or (runs and (not index or slot(index) in early)):
                    seen.add(ref.name)
                if index in node.stage.source_slots or (_is_alias(node) and node.name in copied):
                    copied.add(ref.name)
        nodes = (self._plan.nodes[name] for name in seen)
        return {n.name for n in nodes if not n.stage.is_open and (n.files_only or n.name in copied)}

    def closure(self, names: list[str]) -> list[Unit]:
        """The units of these nodes and of all that they need, each after its needs."""
        found: dict[str, Unit] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found:
                found[name] = self.of(name)
                pending += [ref.name for ref in found[name].needs if ref.kind == "stage"]
        return [found[name] for name in sorted(found, key=self._order.__getitem__)]


def _has_run(node: Node) -> bool:
    return any(step.keyword == "RUN" for step in node.stage.steps)


def _is_alias(node: Node) -> bool:
    return not node.stage.steps


def _is_stored(node: Node, uses: set[_Use]) -> bool:
    # A stored image would fire its triggers, which its children already hold as steps.
    if _is_alias(node) or node.stage.has_triggers:
        return False
    is_component = node.files_only or _Use(as_files=True, by_collector=False) in uses
    return node.stage.is_open or is_component


def _counts_by_files(node: Node, uses: set[_Use]) -> bool:
    # Hashing a whole toolchain would not pay for a collector, whose own files are hashed next.
    return all(use.as_files and (node.files_only or not use.by_collector) for use in uses)
