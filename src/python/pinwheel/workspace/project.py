"""A planned Dockerfile, and what can be asked of it before anything is built."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import FLAVOR, Node, Plan, Root
from pinwheel.graph.stage_groups import StageGroups
from pinwheel.graph.stage_roles import StageRoles, stage_roles
from pinwheel.settings.build import Settings
from pinwheel.text import shorten
from pinwheel.workspace import bound_args, checkouts, flavors, preflight
from pinwheel.workspace.build_spec import BuildSpec, cells_by_node, plan
from pinwheel.workspace.flavors import Cell, cell_of

if TYPE_CHECKING:
    from pinwheel.workspace.build_files import Declaration

_P = TypeVar("_P", bound="Project")


@dataclass(frozen=True, eq=False)
class Project:
    """A planned Dockerfile. It is equal only to itself, which makes it cheap to pass on."""

    spec: BuildSpec
    context: str
    overrides: Mapping[str, str]  # The build args that were given from outside.
    plan: Plan
    workspace: Path = Path()  # The paths of the spec, and `context`, start here.
    targets: tuple[str, ...] = ()  # Stages or nodes. Empty means the last stage, or every flavor's.
    settings: Settings = field(default_factory=Settings)
    name: str = ""  # By which other projects link to it.
    # By name, the projects that it could be built on. They are of its own class.
    others: Mapping[str, Any] = field(default_factory=dict, repr=False)
    assumptions: tuple[str, ...] = ()  # What was guessed in finding those.
    is_plain: bool = False  # It was read without pants.toml, BUILD files and pins.
    declaration: Declaration | None = None  # Its target in a BUILD file.
    # If Pants planned it: the text before and after a node's name, in that node's address.
    address_ends: tuple[str, str] | None = None

    @cached_property
    def roles(self) -> StageRoles:
        return stage_roles(self.plan)

    @cached_property
    def groups(self) -> StageGroups:
        return StageGroups(self.plan, self.roles)

    @cached_property
    def cells(self) -> Mapping[str, set[Cell]]:
        """The flavors and architectures that need each node."""
        return (
            cells_by_node(self.plan) if self.spec.flavors else {n: set() for n in self.plan.nodes}
        )

    @cached_property
    def flavors(self) -> Mapping[str, set[str]]:
        """The flavors that need each node."""
        return {node: {cell.flavor for cell in cells} for node, cells in self.cells.items()}

    @cached_property
    def last_nodes(self) -> list[str]:
        """The nodes of the stage that `docker build` takes when it is given no target."""
        nodes = (node for node in self.plan.nodes.values() if not node.is_of_one_platform)
        return [node.name for node in nodes if node.stage.name == self.spec.last_stage]

    def platforms_of(self, node: str) -> dict[str, str]:
        """The nodes of an image, by platform."""
        found = self.plan.nodes[node]
        return dict(found.platforms) or {normal_platform(found.stage.platform): node}

    def follow(self: _P, link: Ref) -> tuple[_P, str]:
        name, _, node = link.name.partition("#")
        return (self if name == self.name else self.others[name]), node

    def with_linked(self: _P, nodes: Iterable[str]) -> dict[_P, list[str]]:
        """These nodes, and those of any project whose images they rest on."""
        found = {self: list(dict.fromkeys(nodes))}
        pending = [(self, found[self][:])]
        while pending:
            project, names = pending.pop()
            closure = project.plan.closure(names) if project.spec.links else []
            for link in (link for node in closure for link in node.links):
                other, name = project.follow(link)
                other = self if other.name == self.name else other
                if name not in found.setdefault(other, []):
                    found[other].append(name)
                    pending.append((other, [name]))
        return found

    def closure(self, nodes: Iterable[str]) -> list[Node]:
        """Across links, in no order. Nodes of two projects can have one name."""
        parts = self.with_linked(nodes).items()
        return [node for project, names in parts for node in project.plan.closure(names)]

    def replanned(self: _P, spec: BuildSpec, args: Mapping[str, str]) -> _P:
        overrides = {**self.overrides, **args}
        return replace(self, spec=spec, overrides=overrides, plan=plan(spec, overrides))

    def selected(self, flavors: frozenset[str]) -> list[str]:
        """The roots of these flavors."""
        roots = (root.node for root in self.plan.roots)
        return [name for name in roots if not self.flavors[name] or self.flavors[name] & flavors]

    def check(self, nodes: Iterable[str]) -> None:
        for project, names in self.with_linked(nodes).items():
            spec = project.spec
            for error in (*spec.refusals, *(spec.bake.refusals if spec.bake else ())):
                raise error
            built = project.plan.closure(names)
            bound_args.check(spec, project.overrides, project.plan, built)
            labels = [stage.label for stage in spec.dockerfile.stages]
            preflight.check(built, spec.dockerfile.path, labels)

    def check_release(self, nodes: Iterable[str]) -> None:
        for project, names in self.with_linked(nodes).items():
            spec = project.spec
            checkouts.require_pinned(project.plan.closure(names), spec.pins, spec.contexts)

    def base_names(self, node: str) -> list[str]:
        refs = (ref for needed in self.closure([node]) for ref in needed.inputs[:1])
        return sorted({ref.name for ref in refs if ref.kind == "image"})

    def label(self, ref: Ref) -> str:
        """What messages call a node."""
        if ref.kind == "link":
            other, node = self.follow(ref)
            return other.label(Ref("stage", node))
        if ref.kind != "stage":
            return f"{ref.kind} {ref.name}"
        if self.address_ends:
            return ref.name.join(self.address_ends)
        stage, *axes = ref.name.split("/")
        if self.spec.bake and self.spec.bake.name in axes:  # The project's name says that.
            axes.remove(self.spec.bake.name)
        return "#".join(filter(None, (self.name, "/".join((stage, *axes)))))

    @property
    def selected_flavors(self) -> frozenset[str]:
        known = self.spec.flavors
        return flavors.select(known, self.settings.flavors) if known else frozenset()

    def roots(self, of_flavors: Collection[str] | None = None) -> list[Root]:
        """What `targets` name, in these flavors and the selected architectures; or else in all."""
        roots = list(self.plan.roots)
        if of_flavors is not None and self.spec.flavors:
            selected = [flavor for flavor in self.spec.flavors if flavor.name in of_flavors]
            left_out = flavors.other_cells(selected, self.settings.arch)
            roots = [
                root
                for root in roots
                if root.labels[FLAVOR] in of_flavors and cell_of(root.labels) not in left_out
            ]
        if self.spec.flavors and not self.targets:
            return roots
        names = self.targets or [self.spec.last_stage]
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
