"""`keys`, `impact` and `why` for one project. None of them needs an engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.commands import assumptions, why
from pinwheel.context.contexts import Contexts
from pinwheel.context.view import DISK, View
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.execute.costs import past_costs_in_haste
from pinwheel.execute.results import Settings
from pinwheel.execute.session import Session
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.forecast import Cost, forecast
from pinwheel.graph.nodes import Root
from pinwheel.graph.report import Entry, Report, kind_of
from pinwheel.graph.units import Unit
from pinwheel.project import families, loading
from pinwheel.project.joined import Joined
from pinwheel.project.loading import Given
from pinwheel.project.project import Project
from pinwheel.project.recipe import unplanned


def keyed(project: Project, view: View = DISK) -> Keyed:
    """Of the project's targets in every flavor, and all that they need."""
    return keyed_all([project], view)


def keyed_all(projects: Sequence[Project], view: View = DISK) -> Keyed:
    def files_of(project: Project) -> Contexts:
        return Contexts.of(project.workspace, project.plan.dockerfile, project.context, view)

    first, roots = projects[0], tuple(projects[0].roots())
    if first.name or first.recipe.links:
        joined = _joined(projects)
        every = [joined.root(project, root) for project in projects for root in project.roots()]
        found = joined.keyed(every, files_of)
    else:
        nodes = {node.name: node for node in first.plan.closure(root.node for root in roots)}
        found = Keyed.of(replace(first.plan, nodes=nodes, roots=roots), files_of(first))
    bakes = [project.recipe.bake for project in projects if project.recipe.bake]
    refusals = (f"{error.file}: {error.cause}" for bake in bakes for error in bake.refusals)
    warnings = (warning for bake in bakes for warning in bake.warnings)
    return replace(found, assumptions=(*first.assumptions, *refusals, *warnings))


def _joined(projects: Sequence[Project]) -> Joined[Project]:
    return Joined({project: [root.node for root in project.roots()] for project in projects})


def keyed_at(revision: str, given: Given, now: Project) -> Keyed | str:
    """Or why there is no plan at that revision."""
    return keyed_all_at(revision, given, [now])[0]


def keyed_all_at(
    revision: str, given: Given, now: Sequence[Project]
) -> tuple[Keyed | str, list[str]]:
    """With what a comparison with it assumes."""
    from pinwheel.context.revision import tree_at

    path = Path(given.dockerfile).absolute()
    with tree_at(revision, path if path.is_dir() else path.parent) as past:
        assumed = assumptions.about(now, past.changed)
        try:
            return keyed_all(_projects_at(past, given, now), past), assumed
        except InputError as error:
            return unplanned(revision, error), assumed


def _projects_at(past: View, given: Given, now: Sequence[Project]) -> list[Project]:
    """A target that is new leaves the stages that it shares with the old ones reusable."""
    if not now[0].name:
        labels = loading.stage_labels(given.dockerfile, past)
        if not {root.stage for root in now[0].roots()}.issubset(labels):
            given = replace(given, targets=() if now[0].recipe.flavors else labels)
    return families.load_all(given, past, as_typed=True)


def report(project: Project, found: Comparison) -> Report:
    return report_all([project], found)


def report_all(projects: Sequence[Project], found: Comparison) -> Report:
    plan, entries = found.new.plan, []
    session, units, past = _session(projects[0]), list[Unit](), dict[str, Cost]()
    joined = _joined(projects)
    for name in joined.order if found.changes else ():
        project = joined.projects[name]
        own = project.units.closure(joined.ends[name])
        units += [joined.unit(project, unit) for unit in own]
        changed = [
            u for u in own if Ref("stage", joined.name(project, u.root.name)) in found.changes
        ]
        costs = past_costs_in_haste(session, changed).items()
        past.update((joined.name(project, node), cost) for node, cost in costs)
    for name, node in plan.nodes.items():
        change = found.changes.get(Ref("stage", name))
        fields = {"stage": node.stage.name, "args": node.labels}
        variant = " ".join(f"{axis}={value}" for axis, value in node.labels.items())
        seconds = past[name].seconds if name in past else None
        kind, key = kind_of(node), found.new.key(name)
        if not node.platforms:
            entries.append(Entry(node.stage.name, variant, fields, change, seconds, kind, key))
    jobs = [
        {"target": _target(project, root), **root.labels}
        for project in projects
        for root in project.roots()
        if found.of_root(joined.root(project, root))
    ]
    images = [root.node for root in plan.without_indexes().roots]
    units = [unit for unit in units if not unit.root.platforms]
    expected = forecast(units, images, found.changes, past)
    notes = [*found.notes(plan.nodes), *session.warnings]
    return Report(entries, jobs, notes, images=len(jobs), forecast=expected)


def _target(project: Project, root: Root) -> str:
    """For --target. Docker takes no number there, and builds the last stage when given none."""
    return project.name or (root.stage if project.targets or project.recipe.flavors else "")


def explain(project: Project) -> dict[str, why.Answer]:
    roots = project.roots(project.selected_flavors)
    nodes = [node for root in roots for node in project.platforms_of(root.node).values()]
    now = Joined({project: nodes}, project).keyed(
        (), lambda one: Contexts.of(one.workspace, one.plan.dockerfile, one.context)
    )
    return {project.label(Ref("stage", n)): why.why(n, now, _history(project)) for n in nodes}


def _session(project: Project) -> Session:
    """It only reads records."""
    options, cache = project.options, project.options.cache_dir.absolute()
    own = Settings(project.workspace.absolute(), cache, logs=cache, run="")
    return Session(replace(own, shared=options.shared_store, patience=options.registry_patience))


def _history(project: Project) -> History:
    return History(Store(project.options.cache_dir), project.workspace / project.plan.dockerfile)
