"""The plan keys of some roots, and of all that they need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pinwheel.graph.comparison import Keyed
from pinwheel.graph.nodes import Root
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.project import Project


def keyed(wanted: Mapping[Project, Sequence[Root]], view: View = DISK) -> Keyed:
    """Keys the wanted projects.

    With several projects, each node has the name that `joined` gives it.
    """

    def files_of(project: Project) -> Contexts:
        return Contexts.of(project.workspace, project.plan.dockerfile, project.context, view)

    first, roots = next(iter(wanted.items()))
    if first.name or first.spec.links:
        whole = joined(wanted)
        every = [whole.root(project, root) for project, own in wanted.items() for root in own]
        found = whole.keyed(every, files_of)
    else:
        nodes = {node.name: node for node in first.plan.closure(root.node for root in roots)}
        found = Keyed.of(replace(first.plan, nodes=nodes, roots=tuple(roots)), files_of(first))
    bakes = [project.spec.bake for project in wanted if project.spec.bake]
    refusals = (f"{error.file}: {error.cause}" for bake in bakes for error in bake.refusals)
    warnings = (warning for bake in bakes for warning in bake.warnings)
    return replace(found, assumptions=(*first.assumptions, *refusals, *warnings))


def joined(wanted: Mapping[Project, Sequence[Root]]) -> Joined[Project]:
    return Joined({project: [root.node for root in roots] for project, roots in wanted.items()})
