"""`keys`, `impact` and `why` for one project. None of them needs an engine."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pinwheel.builds.costs import past_costs_in_haste
from pinwheel.builds.results import Settings
from pinwheel.builds.session import Session
from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.commands import why
from pinwheel.context.contexts import Contexts
from pinwheel.context.view import DISK, View
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.forecast import forecast, rebuilt
from pinwheel.graph.report import Entry, Report, kind_of
from pinwheel.project import loading
from pinwheel.project.loading import Given
from pinwheel.project.project import Project
from pinwheel.project.recipe import unplanned


def keyed(project: Project, view: View = DISK) -> Keyed:
    """Of the project's targets in every flavor, and all that they need."""
    roots = tuple(project.roots())
    nodes = {node.name: node for node in project.plan.closure(root.node for root in roots)}
    files = Contexts.of(project.workspace, project.plan.dockerfile, project.context, view)
    return Keyed.of(replace(project.plan, nodes=nodes, roots=roots), files)


def keyed_at(revision: str, given: Given, now: Project) -> Keyed | str:
    """Or why there is no plan at that revision."""
    from pinwheel.context.revision import tree_at

    with tree_at(revision, Path(given.dockerfile).absolute().parent) as past:
        try:
            # A target that is new leaves the stages that it shares with the old ones reusable.
            labels = loading.stage_labels(given.dockerfile, past)
            if not {root.stage for root in now.roots()}.issubset(labels):
                given = replace(given, targets=() if now.recipe.flavors else labels)
            return keyed(loading.load(given, past, as_typed=True), past)
        except InputError as error:
            return unplanned(revision, error)


def report(project: Project, found: Comparison) -> Report:
    plan, entries = found.new.plan, []
    roots = [root.node for root in plan.roots]
    units = project.units.closure(roots) if found.changes else []
    session = _session(project)
    past = past_costs_in_haste(session, rebuilt(units, found.changes))
    for name, node in plan.nodes.items():
        change = found.changes.get(Ref("stage", name))
        fields = {"stage": node.stage.name, "args": node.labels}
        variant = " ".join(f"{axis}={value}" for axis, value in node.labels.items())
        seconds = past[name].seconds if name in past else None
        kind, key = kind_of(node), found.new.key(name)
        entries.append(Entry(node.stage.name, variant, fields, change, seconds, kind, key))
    # Docker takes no number as a target, and builds the last stage when given none.
    is_named = project.targets or project.recipe.flavors
    jobs = [
        {"target": root.stage if is_named else "", **root.labels}
        for root in plan.roots
        if found.of_root(root)
    ]
    expected = forecast(units, roots, found.changes, past)
    notes = [*found.notes(plan.nodes), *session.warnings]
    return Report(entries, jobs, notes, images=len(jobs), forecast=expected)


def explain(project: Project) -> dict[str, why.Answer]:
    now, history = keyed(project), _history(project)
    roots = project.roots(project.selected_flavors)
    return {root.node: why.why(root.node, now, history) for root in roots}


def _session(project: Project) -> Session:
    """It only reads records."""
    options, cache = project.options, project.options.cache_dir.absolute()
    own = Settings(project.workspace.absolute(), cache, logs=cache, run="")
    return Session(replace(own, shared=options.shared_store, patience=options.registry_patience))


def _history(project: Project) -> History:
    return History(Store(project.options.cache_dir), project.workspace / project.plan.dockerfile)
