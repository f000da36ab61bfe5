"""`impact`: what a change would rebuild, retest and republish, and why. It needs no engine.

`compare` reads both sides for the command. Pants reads them itself, and both then call `report`.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Callable

from pinwheel.commands import startup
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.execute.costs import past_costs_in_haste
from pinwheel.execute.session import Session
from pinwheel.graph.causes import Change
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.forecast import Cost, Forecast, forecast, rebuilt
from pinwheel.graph.nodes import Root
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.reports import assumptions
from pinwheel.reports.impact_report import FORMATS, Entry, Report, kind_of
from pinwheel.reports.target_changes import Compared, Edits, TargetChanges, removals
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace import declared_targets, loading, plan_keys, selection, spec_reader
from pinwheel.workspace.build_files import NeedsPantsError
from pinwheel.workspace.build_spec import unplanned
from pinwheel.workspace.declared_targets import Declarations
from pinwheel.workspace.generators import Generator
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import BuildArguments
from pinwheel.workspace.targets import ImageTarget, Targets

__all__ = [
    "EVERYTHING",
    "FORMATS",
    "Compared",
    "Edits",
    "Entry",
    "Report",
    "Side",
    "Sides",
    "TargetChanges",
    "compare",
    "drawn",
    "for_runners",
    "forecast_of",
    "kind_of",
    "removals",
    "report",
    "with_commits",
]

EVERYTHING = "everything is asked for"  # In place of an old side.

Roots = Mapping[Project, Sequence[Root]]


@dataclass(frozen=True)
class Side:
    """One side of a comparison: some projects, with their wanted roots and their targets."""

    roots: Roots
    declared: Declarations
    keyed: Keyed

    @classmethod
    def of(
        cls,
        projects: Sequence[Project],
        view: View = DISK,
        selects: bool = False,
        with_targets: bool = True,
    ) -> Side:
        """One side of a comparison. Unless it `selects`, it has every flavor."""
        try:
            declared, notes = declared_targets.read(projects if with_targets else (), view), []
        except NeedsPantsError as error:
            declared = Declarations(Targets(), {})
            notes = [
                f"{error.file}: no image, wheel or test of a BUILD file is listed: {error.cause}"
            ]
        if selects:
            declared = replace(declared, targets=selection.selected(declared.targets))
        roots = {project: _roots(project, declared.targets, selects) for project in projects}
        keyed = plan_keys.keyed(roots, view)
        return cls(roots, declared, replace(keyed, assumptions=[*keyed.assumptions, *notes]))

    @property
    def projects(self) -> list[Project]:
        return list(self.roots)


def _roots(project: Project, targets: Targets, selects: bool) -> list[Root]:
    """The roots to compare. Without --target, also the stages that its declared targets name."""
    roots = project.roots(project.selected_flavors if selects else None)
    if project.targets or project.spec.flavors or project.spec.bake:
        return roots
    named = {target.node for target in targets.on_nodes if target.project is project}
    return [*(r for r in project.plan.roots if r.node in named and r not in roots), *roots]


@dataclass(frozen=True)
class Sides:
    """The projects as they are or would be, beside what they were."""

    old: Side | str  # Or why there is nothing to compare with.
    new: Side
    edits: Edits = field(default_factory=Edits)

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.old if isinstance(self.old, str) else self.old.keyed, self.new.keyed)

    @property
    def old_and_new_projects(self) -> list[tuple[Project, Project]]:
        old = {} if isinstance(self.old, str) else {one.name: one for one in self.old.projects}
        return [(old[one.name], one) for one in self.new.projects if one.name in old]


def compare(
    given: BuildArguments,
    new_values: Mapping[str, str],
    since: str | None,
    check: Callable[[BuildArguments, Sequence[Project]], None],
    with_targets: bool,
    is_for_jobs: bool = False,
) -> Sides:
    """The plans before and after a change; with no change, the plan beside itself.

    `check` sees the new projects first. If it `is_for_jobs`, it has the flavors of a build.
    """
    selects, typed = is_for_jobs or bool({"flavors", "arch"} & given.settings.keys()), given
    if not is_for_jobs:
        given = replace(given, settings={"flavors": "all", "arch": "all", **given.settings})
    before = loading.load_all(given, as_typed=True)
    other, now = loading.with_values(given, before, new_values) if new_values else (given, before)
    check(replace(other, settings=typed.settings), now)
    new = Side.of(now, selects=selects, with_targets=with_targets)
    loading.require_known_context(given, now[0])
    if since is not None:
        return _since(since, given, before, new, with_targets)
    return Sides(Side.of(before, with_targets=with_targets) if new_values else new, new)


def _since(
    revision: str, given: BuildArguments, now: Sequence[Project], new: Side, with_targets: bool
) -> Sides:
    from pinwheel.sources.context.revision import tree_at

    path = Path(given.dockerfile).absolute()
    root = spec_reader.find_root(path if path.is_dir() else path.parent)
    with tree_at(revision, path if path.is_dir() else path.parent) as past:
        assumed = [*new.keyed.assumptions, *assumptions.about(now, past.changed)]
        new = replace(new, keyed=replace(new.keyed, assumptions=assumed))
        try:
            old = Side.of(_projects_at(past, given, now), past, with_targets=with_targets)
        except InputError as error:
            return Sides(unplanned(revision, error), new)
    files = sorted(os.path.relpath(file, root.resolve()) for file in past.changed)
    old_files = {test.address: test.files for test in old.declared.targets.tests}
    of_tests = {
        test.address: sorted({*test.files, *old_files.get(test.address, ())}.intersection(files))
        for test in new.declared.targets.tests
    }
    return Sides(
        old, new, Edits(root, files, old.declared.declared, new.declared.declared, of_tests)
    )


def _projects_at(past: View, given: BuildArguments, now: Sequence[Project]) -> list[Project]:
    """A target that is new leaves the stages that it shares with the old ones reusable."""
    if not now[0].name:
        labels = spec_reader.stage_labels(given.dockerfile, past)
        if not {root.stage for root in now[0].roots()}.issubset(labels):
            given = replace(given, targets=() if now[0].spec.flavors else labels)
    return loading.load_all(given, past, as_typed=True)


def report(sides: Sides, lists_commits: bool = False) -> Report:
    new, comparison = sides.new, sides.comparison
    joined, before = plan_keys.joined(new.roots), {b: a for a, b in sides.old_and_new_projects}
    compared = {one.name: Compared(one, before.get(one), comparison, joined) for one in new.roots}
    targets = _with_those_of_flavors(new)
    changes = TargetChanges(targets, compared, sides.edits)
    of_targets = changes.entries()
    in_bake_files = Targets(images=[*targets.images, *_bake_images(new)])
    republished = TargetChanges(in_bake_files, compared, sides.edits).republications()
    touched = [*republished, *(target for target, entry in of_targets.items() if entry.change)]
    jobs, stages_of_jobs, images = [], [], []
    for project, root in ((project, root) for project, own in new.roots.items() for root in own):
        nodes = {root.node, *project.platforms_of(root.node).values()}
        is_rebuilt = comparison.of_root(joined.root(project, root))
        own = (t for t in touched if t.project is project and t.node in nodes)
        if is_rebuilt or any(not one.flavor or one.labels == root.labels for one in own):
            jobs.append({"target": _target(project, root), **root.labels})
            stages_of_jobs.append([(project, root.node)])
        products = (*targets.images, *targets.wheels)
        if is_rebuilt and not any(t.project is project and t.node in nodes for t in products):
            images.append(project.label(Ref("stage", root.node)))
    session = _session(new.projects[0])
    expected, past = _forecast(session, joined, comparison)
    entries = [*_stage_entries(comparison, past)]
    for target, entry in of_targets.items():
        node = target.project.plan.nodes[target.node]
        names = {**entry.fields, "stage": node.stage.name, "args": node.labels}
        entries.append(replace(entry, fields=names))
    generators = [(one, compared[project.name]) for one, project in new.declared.generators]
    generators += _generators_of_flavors(new, compared)
    whole = Report(
        entries,
        jobs,
        notes=[*comparison.notes(comparison.new.plan.nodes), *session.warnings],
        removed=list(removals(generators, new.declared.test_generators)),
        images=images,
        forecast=expected,
        republished=list(republished.values()),
        stages_of_jobs=stages_of_jobs,
    )
    return with_commits(session, whole, sides.old_and_new_projects) if lists_commits else whole


def with_commits(
    session: Session, whole: Report, old_and_new: Sequence[tuple[Project, Project]]
) -> Report:
    """Adds the commits that each moved pin brings, which takes the network."""
    from pinwheel.bump.edited_pins import described

    sections, notes = described(session, old_and_new)
    return replace(whole, pin_moves=sections, notes=[*whole.notes, *notes])


def for_runners(sides: Sides, runners: int) -> str:
    """The jobs of a change in waves, as `runner_jobs` writes them."""
    from pinwheel.commands import runner_jobs

    first = sides.new.projects[0]
    session = Session(startup.run_settings(replace(first.settings, refresh=()), first.workspace))
    return runner_jobs.as_github(session, report(sides), runners)


def drawn(comparison: Comparison, kind: str) -> str:
    """The picture of a comparison, as `mermaid` or `html`."""
    from pinwheel.reports import picture

    return picture.drawn(comparison, kind)


def _with_those_of_flavors(side: Side) -> Targets:
    """Where no BUILD file declares a project, its flavor files still say which wheels it has."""
    undeclared = (project for project in side.roots if not project.declaration)
    wheels = [wheel for project in undeclared for wheel in selection.wheels_of_flavors(project)]
    return replace(side.declared.targets, wheels=[*side.declared.targets.wheels, *wheels])


def _generators_of_flavors(
    side: Side, compared: Mapping[str, Compared]
) -> Iterator[tuple[Generator, Compared]]:
    for one in (compared[project.name] for project in side.roots if not project.declaration):
        flavors = one.before.spec.flavors if one.before else ()
        for stage in sorted({stage for flavor in flavors for stage in flavor.images}):
            yield Generator(stage, "image", stage), one
        for stage in sorted({stage for flavor in flavors for stage in flavor.wheels}):
            yield Generator(stage, "wheel", stage), one


def _bake_images(side: Side) -> Iterator[ImageTarget]:
    named = {image.project for image in side.declared.targets.images}
    for project, roots in side.roots.items():
        if project.spec.bake and project not in named:
            yield from (
                replace(one, address=project.name) for one in selection.images_of(project, roots)
            )


def _stage_entries(comparison: Comparison, past: Mapping[str, Cost]) -> Iterator[Entry]:
    for name, node in comparison.new.plan.nodes.items():
        if not node.platforms:
            yield Entry(
                base_address=node.stage.name,
                variant=" ".join(f"{axis}={value}" for axis, value in node.labels.items()),
                fields={"stage": node.stage.name, "args": node.labels},
                change=comparison.changes.get(Ref("stage", name)),
                seconds=past[name].seconds if name in past else None,
                kind=kind_of(node),
                key=comparison.new.key(name),
            )


def _forecast(
    session: Session, joined: Joined[Project], comparison: Comparison
) -> tuple[Forecast, dict[str, Cost]]:
    """The forecast of a change, with the past cost of each stage that is rebuilt."""
    groups, past, changes = list[StageGroup](), dict[str, Cost](), comparison.changes
    for name in joined.order if changes else ():
        project = joined.projects[name]
        own = project.groups.closure(joined.ends[name])
        groups += [joined.group(project, group) for group in own if not group.root.platforms]
        changed = [u for u in own if Ref("stage", joined.name(project, u.root.name)) in changes]
        costs = past_costs_in_haste(session, changed).items()
        past.update((joined.name(project, node), cost) for node, cost in costs)
    images = [root.node for root in comparison.new.plan.without_indexes().roots]
    return forecast(groups, images, changes, past), past


def forecast_of(
    session: Session,
    project: Project,
    nodes: Collection[str],
    images: Sequence[str],
    changes: Mapping[Ref, Change],
) -> tuple[Forecast, dict[str, float]]:
    """The forecast for some nodes of one project, with the past time of each rebuilt stage."""
    needed = {dependency for name in nodes for dependency in project.plan.nodes[name].dependencies}
    images = [name for image in images for name in project.platforms_of(image).values()]
    groups = project.groups.closure([*images, *(name for name in nodes if name not in needed)])
    groups = [group for group in groups if not group.root.platforms]
    past = past_costs_in_haste(session, rebuilt(groups, changes))
    history = session.history(project.plan.dockerfile)
    own = {name: history.seconds(name) for name in nodes if Ref("stage", name) in changes}
    seconds = {name: time for name, time in own.items() if time is not None}
    seconds.update((name, cost.seconds) for name, cost in past.items())
    return forecast(groups, images, changes, past), seconds


def _target(project: Project, root: Root) -> str:
    """The value of --target for a root.

    Docker takes no number there, and builds the last stage when given none.
    """
    is_default = not (project.targets or project.spec.flavors) and root in project.roots()
    return project.name or ("" if is_default else root.stage)


def _session(project: Project) -> Session:
    """A session that only reads records, and the repositories of pins."""
    settings = startup.run_settings(replace(project.settings, refresh=()), project.workspace)
    return Session(replace(settings, shared_store_write=False))
