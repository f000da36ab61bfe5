"""Two plans side by side: what differs for each node, and for each thing built from one."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pinwheel.dockerfile.patterns import clean, has_wildcard
from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import NEW, Change, impact, new_in
from pinwheel.graph.keys import Facts, Files, plan_facts
from pinwheel.graph.nodes import ARCH, FLAVOR, Plan, Root
from pinwheel.text import shorten


@dataclass(frozen=True)
class Keyed:
    plan: Plan
    facts: Mapping[Ref, Facts]
    files: Files
    # By node, where there are several projects: its Dockerfile and its files.
    origins: Mapping[str, tuple[str, Files]] = field(default_factory=dict)
    # By key, in the names of their own project, as a build's history has them.
    own_facts: Mapping[str, Facts] = field(default_factory=dict)
    assumptions: Sequence[str] = ()

    @classmethod
    def of(cls, plan: Plan, files: Files) -> Keyed:
        return cls(plan, plan_facts(plan.nodes.values(), files), files)

    def key(self, node: str) -> str:
        return self.facts[Ref("stage", node)].key


@dataclass(frozen=True)
class Comparison:
    old: Keyed | str  # Or why there is nothing to compare with, which makes everything rebuild.
    new: Keyed

    @cached_property
    def changes(self) -> dict[Ref, Change]:
        if isinstance(self.old, str):
            return {ref: Change((self.old,), (own.name,)) for ref, own in self.new.facts.items()}
        cells: dict[Ref, str] = {}
        for node in self.new.plan.nodes.values():
            if cell := self._new_cell(node.labels):
                own_pins = (Ref("pin", pin.name) for pin in node.pins if "/" in pin.name)
                refs = (Ref("stage", node.name), *own_pins)
                cells.update((ref, cell) for ref in refs if ref not in self.old.facts)
        return impact(self.old.facts, self.new.facts, cells)

    def of_root(self, root: Root) -> Change | None:
        """A cell of the matrix changes even when another cell has built its new key before."""
        if cell := self._new_cell(root.labels):
            return new_in(cell, root.node)
        return self._against(self._old_roots.get(_cell(root)), root.node)

    def of_node(self, node: str) -> Change | None:
        """The change that something which names the node sees."""
        known = not isinstance(self.old, str) and node in self.old.plan.nodes
        return self._against(node if known else None, node)

    def key_of(self, node: str) -> str:
        """A node's new key. Empty where new build args leave the node out."""
        return self.new.key(node) if node in self.new.plan.nodes else ""

    def of_pin_in(self, folder: str) -> Change | None:
        """The change of the pin in a folder, under any flavor."""
        pins = (pin for pin in self.new.plan.pins.values() if posixpath.dirname(pin.file) == folder)
        return next(filter(None, (self.changes.get(Ref("pin", pin.name)) for pin in pins)), None)

    def notes(self, nodes: Iterable[str]) -> list[str]:
        """Where the answer is wider or narrower than it looks."""
        wanted = [self.new.plan.nodes[name] for name in nodes]
        found = [note for node in wanted for note in node.stage.notes]
        for node in wanted:
            file, files = self.new.origins.get(
                node.name, (self.new.plan.dockerfile, self.new.files)
            )
            found += [
                f"{file}:{read.line}: the context has no "
                + ("such path." if node.private_args else f"{shorten(read.path)}.")
                for read in node.stage.files
                if clean(read.path) and not has_wildcard(read.path) and not files(read)
            ]
        found += [
            f"{pin.file}: the pin is unlocked, so a move of its ref is not seen."
            for node in wanted
            for pin in node.pins
            if not pin.checksum
        ]
        return list(dict.fromkeys([*found, *self.new.assumptions]))

    @cached_property
    def _old_roots(self) -> dict[tuple[object, ...], str]:
        roots = () if isinstance(self.old, str) else self.old.plan.roots
        return {_cell(root): root.node for root in roots}

    def _new_cell(self, labels: Mapping[str, str]) -> str:
        """The flavor, or the architecture of a flavor, that the old plan lacks. Else empty."""
        flavor, arch = labels.get(FLAVOR), labels.get(ARCH)
        if isinstance(self.old, str) or not flavor:
            return ""
        if (flavor, None) not in self._old_cells:
            return f"flavor {flavor}"
        return "" if (flavor, arch) in self._old_cells else f"{arch} of flavor {flavor}"

    @cached_property
    def _old_cells(self) -> set[tuple[str | None, str | None]]:
        roots = () if isinstance(self.old, str) else self.old.plan.roots
        return {(r.labels.get(FLAVOR), arch) for r in roots for arch in (None, r.labels.get(ARCH))}

    def _against(self, before: str | None, node: str) -> Change | None:
        if change := self.changes.get(Ref("stage", node)):
            return change
        if before is None or isinstance(self.old, str):
            return Change((NEW,), (node,))
        if self.old.key(before) == self.new.key(node):
            return None
        return Change(("it becomes the same as a stage that is already built",), (node,))


def _cell(root: Root) -> tuple[object, ...]:
    return (root.stage, *root.labels.items())
