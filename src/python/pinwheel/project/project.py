"""A planned Dockerfile, and what can be asked of it before anything is built."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import FLAVOR, Plan, Root
from pinwheel.graph.units import Units
from pinwheel.project import flavors, preflight, sources
from pinwheel.project.options import Options
from pinwheel.project.recipe import Recipe, flavors_by_node, plan
from pinwheel.text import shorten

_P = TypeVar("_P", bound="Planned")


class Planned:
    """What the command's `Project` and that of Pants have in common. Both are dataclasses."""

    recipe: Recipe
    context: str
    overrides: Mapping[str, str]  # The build args that were given from outside.
    plan: Plan

    @cached_property
    def units(self) -> Units:
        return Units(self.plan)

    @cached_property
    def flavors(self) -> Mapping[str, set[str]]:
        """For each node, the flavors that need it."""
        return flavors_by_node(self.recipe, self.plan)

    @cached_property
    def last_nodes(self) -> list[str]:
        """Those of the stage that `docker build` takes when it is given no target."""
        last = self.recipe.dockerfile.stages[-1].label
        return [node.name for node in self.plan.nodes.values() if node.stage.name == last]

    def replanned(self: _P, recipe: Recipe, args: Mapping[str, str]) -> _P:
        overrides: Any = {**self.overrides, **args}
        return replace(self, recipe=recipe, overrides=overrides, plan=plan(recipe, overrides))  # type: ignore[type-var]

    def selected(self, flavors: frozenset[str]) -> list[str]:
        """The roots of these flavors."""
        roots = (root.node for root in self.plan.roots)
        return [name for name in roots if not self.flavors[name] or self.flavors[name] & flavors]

    def check(self, nodes: Iterable[str]) -> None:
        labels = [stage.label for stage in self.recipe.dockerfile.stages]
        preflight.check(self.plan.closure(nodes), self.recipe.dockerfile.path, labels)

    def check_release(self, nodes: Iterable[str]) -> None:
        sources.require_pinned(self.plan.closure(nodes), self.recipe.pins, self.recipe.contexts)

    def base_names(self, node: str) -> list[str]:
        refs = (ref for needed in self.plan.closure([node]) for ref in needed.inputs[:1])
        return sorted({ref.name for ref in refs if ref.kind == "image"})

    def label(self, ref: Ref) -> str:
        """What messages call a node."""
        return ref.name if ref.kind == "stage" else f"{ref.kind} {ref.name}"


@dataclass(frozen=True, eq=False)
class Project(Planned):
    recipe: Recipe
    context: str
    overrides: Mapping[str, str]
    plan: Plan
    workspace: Path = Path()  # The paths of the recipe, and `context`, start here.
    targets: tuple[str, ...] = ()  # Stages or nodes. Empty means the last stage, or every flavor's.
    options: Options = field(default_factory=Options)

    @property
    def selected_flavors(self) -> frozenset[str]:
        known = self.recipe.flavors
        return flavors.select(known, self.options.flavors) if known else frozenset()

    def roots(self, of_flavors: Collection[str] | None = None) -> list[Root]:
        """What `targets` name. Without `of_flavors`, in every flavor."""
        roots = [
            root
            for root in self.plan.roots
            if of_flavors is None or root.labels.get(FLAVOR) in (None, *of_flavors)
        ]
        if self.recipe.flavors and not self.targets:
            return roots
        names = self.targets or [self.recipe.dockerfile.stages[-1].label]
        return [root for name in dict.fromkeys(names) for root in self._named(name, roots)]

    def _named(self, name: str, roots: list[Root]) -> list[Root]:
        nodes = self.plan.closure(root.node for root in roots)
        inner = [Root(node.labels, node.stage.name, node.name) for node in nodes]
        for candidates in (roots, inner):
            if found := [
                one for one in candidates if name == one.node or name.lower() == one.stage
            ]:
                return found
        cause = f"no selected flavor builds {shorten(name)}."
        known = {word for root in inner for word in (root.stage, root.node)}
        raise InputError(cause, suggest(name, known), self.plan.dockerfile)
