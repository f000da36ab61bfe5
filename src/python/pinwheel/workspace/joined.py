"""Linked projects as one plan, for all that only reads it: keys, impact, pictures, provenance.

They are built apart, so that each keeps its own context, lock and history, and a base is the very
image that is released.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Callable, Generic, TypeVar

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.comparison import Keyed
from pinwheel.graph.keys import Facts, Files, outside_identity, pin_facts, stage_facts
from pinwheel.graph.nodes import TARGET, Node, Pin, Plan, Root
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.workspace.project import Project

_P = TypeVar("_P", bound=Project)


class Joined(Generic[_P]):
    """Several projects as one graph.

    Each node goes by its label, and an image dependency is a stage like any other.
    """

    def __init__(self, wanted: Mapping[_P, Sequence[str]], home: _P | None = None) -> None:
        """The nodes of `home` keep their own names."""
        self._home = home
        self.projects: dict[str, _P] = {project.name: project for project in wanted}
        self.ends: dict[str, list[str]] = {}  # By project, what is wanted of it or linked to.
        for project, names in wanted.items():
            for other, nodes in project.with_linked(names).items():
                self.projects.setdefault(other.name, other)
                self.ends.setdefault(other.name, []).extend(nodes)
        self.parts = self._in_order()
        self._pins: dict[tuple[str, str], str] = {}
        first: dict[str, Pin] = {}
        for project, node in self.parts:
            for pin in node.pins:  # Two projects can give one pin different commits.
                is_same = first.setdefault(pin.name, pin) == pin
                name = pin.name if is_same else f"{project.name}#{pin.name}"
                self._pins[project.name, pin.name] = name

    def _in_order(self) -> list[tuple[_P, Node]]:
        """The nodes, each project's together and after those that it rests on, where possible."""
        parts = {
            f"{name}#{node.name}": (project, node)
            for name, project in self.projects.items()
            for node in project.plan.closure(self.ends[name])
        }
        depths: dict[str, int] = {}  # The most links below each node.
        dependencies = {
            key: [
                *(f"{project.name}#{n}" for n in node.dependencies),
                *(r.name for r in node.links),
            ]
            for key, (project, node) in parts.items()
        }
        for key in TopologicalSorter(dependencies).static_order():
            links = {link.name for link in parts[key][1].links}
            depths[key] = max(
                (depths[dependency] + (dependency in links) for dependency in dependencies[key]),
                default=0,
            )
        return [parts[key] for key in sorted(parts, key=depths.__getitem__)]

    @property
    def order(self) -> list[str]:
        """The projects' names, each after those that it rests on, unless two rest on each other."""
        last_first = dict.fromkeys(project.name for project, _ in reversed(self.parts))
        return [*(name for name in self.projects if name not in last_first), *reversed(last_first)]

    def ref(self, project: _P, ref: Ref) -> Ref:
        if ref.kind == "link":
            name, _, node = ref.name.partition("#")
            return self.ref(self.projects[name], Ref("stage", node))
        if ref.kind == "pin":
            return Ref("pin", self._pins.get((project.name, ref.name), ref.name))
        is_renamed = ref.kind == "stage" and not self._is_home(project)
        return Ref("stage", project.label(ref)) if is_renamed else ref

    def name(self, project: _P, node: str) -> str:
        return self.ref(project, Ref("stage", node)).name

    def node(self, project: _P, node: Node) -> Node:
        labels = dict(node.labels)
        if project.spec.bake and not self._is_home(project):
            labels.pop(TARGET, None)
        name = self.name(project, node.name)
        return replace(
            node,
            name=name,
            stage=replace(node.stage, name=self._stage_name(project, node.stage.name, name)),
            inputs=tuple(self.ref(project, ref) for ref in node.inputs),
            labels=labels,
            pins=tuple(replace(p, name=self._pins[project.name, p.name]) for p in node.pins),
            platforms={on: self.name(project, one) for on, one in node.platforms.items()},
        )

    def root(self, project: _P, root: Root) -> Root:
        name = self.name(project, root.node)
        return Root(root.labels, self._stage_name(project, root.stage, name), name)

    def group(self, project: _P, group: StageGroup) -> StageGroup:
        nodes = tuple(self.node(project, node) for node in group.nodes)
        dependencies = {
            self.ref(project, ref): by_files for ref, by_files in group.dependencies.items()
        }
        return replace(group, nodes=nodes, dependencies=dependencies)

    def keyed(self, roots: Sequence[Root], files_of: Callable[[_P], Files]) -> Keyed:
        """Keys the joined graph. `roots` have the joined names."""
        files = {name: files_of(project) for name, project in self.projects.items()}
        facts: dict[Ref, Facts] = {}
        nodes, origins, own_facts = {}, {}, {}
        for project, node in self.parts:
            joined = nodes[self.name(project, node.name)] = self.node(project, node)
            for pin, renamed in zip(node.pins, joined.pins):
                if Ref("pin", renamed.name) not in facts:
                    own = facts[Ref("pin", renamed.name)] = pin_facts(pin)
                    own_facts[own.key] = own
            identities = [
                facts[ref].key if ref in facts else outside_identity(ref) for ref in joined.inputs
            ]
            own = stage_facts(node, identities, files[project.name])
            own_facts[own.key] = own
            facts[Ref("stage", joined.name)] = replace(own, name=joined.name, inputs=joined.inputs)
            origins[joined.name] = project.plan.dockerfile, files[project.name]
        first = self._home or next(iter(self.projects.values()))
        file = first.spec.bake.file if first.spec.bake else first.plan.dockerfile
        return Keyed(Plan(file, nodes, tuple(roots)), facts, files[first.name], origins, own_facts)

    def _is_home(self, project: _P) -> bool:
        return self._home is not None and project.name == self._home.name

    def _stage_name(self, project: _P, stage: str, node: str) -> str:
        is_plain = self._is_home(project) or not project.name
        return stage if is_plain else f"{node.partition('#')[0]}#{stage}"


def parents_first(projects: Sequence[_P]) -> list[_P]:
    """The projects with all that they rest on, parents first.

    A stage's packages are locked on its base as that will be.
    """
    named = {project.name: project for project in projects}
    if not projects:
        return []
    if len(named) < len(projects):  # Those of one Dockerfile have no names.
        others = {name: one for p in projects for name, one in p.others.items() if name}
        return [*parents_first(list(others.values())), *projects]
    joined = Joined({project: [root.node for root in project.plan.roots] for project in projects})
    return [joined.projects[name] for name in joined.order]
