"""Locking the packages of each stage in turn, and telling what moved."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref, Stage
from pinwheel.engine import debian
from pinwheel.errors import BuildError, InputError, suggest
from pinwheel.execute import actions, locked_bases
from pinwheel.execute.lock_policy import FIX
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_lock import StageLock
from pinwheel.locks import recorder
from pinwheel.locks.pins_and_bases import Locks, open_stages
from pinwheel.packages import moves
from pinwheel.text import capped, count, shorten
from pinwheel.workspace.lock_file import Lock
from pinwheel.workspace.project import Project

_MOST_SHOWN = 40

Changes = dict[str, dict[str, list[str]]]


def check_update(words: Collection[str], projects: Sequence[Project]) -> None:
    locks = [project.spec.lock for project in projects]
    files = [file for lock in locks for stage in lock.files.values() for file in stage.files]
    nodes = [node for project in projects for node in project.plan.nodes.values()]
    known = {"all", *(name for lock in locks for name in lock.files)}
    known.update(name for node in nodes if node.stage.is_open for name in _names(node))
    for word in words:
        if word not in known and not any(moves.is_named(file, [word]) for file in files):
            cause = f"the lock has no package, stage or base {shorten(word, 200)}."
            raise InputError(cause, suggest(word, known | {file.release[0] for file in files}))


def lock_bases(
    session: Session, projects: Sequence[Project], flavors: frozenset[str], locks: Locks
) -> Locks:
    """The job that locks the files of each base that is bootstrapped."""
    for project in projects:
        nodes = project.plan.closure(project.selected(flavors))
        native = (node for node in nodes if node.stage.platform == host_platform())
        named = {ref.name for node in native for ref in node.inputs if ref.kind == "image"}
        for name in sorted(
            {debian.plain_name(one) for one in named if debian.is_bootstrapped(one)}
        ):
            lock = locks.locks[project.plan.dockerfile]
            update = _update_of(session.settings, [name])
            new = locked_bases.lock_base(
                session, name, host_platform(), lock.files.get(name), update
            )
            if new:
                locks = locks.with_lock(project, replace(lock, files={**lock.files, name: new}))
    return locks


def lock_stage(scheduler: Scheduler, project: Project, name: str, locks: Locks) -> Locks:
    """Adds a stage's lock to `locks`. `project` must have `locks` applied."""
    group = project.groups.of(name)
    images = [ref for ref in group.dependencies if ref.kind != "pin"]
    dependencies = actions.dependency_results(scheduler, project, group, local=images)
    if any(dependency.lacks_lock for dependency in dependencies.values()):
        raise BuildError(f"{name} is built on a lock whose files are gone.", FIX)
    update = _update_of(scheduler.settings, [*_names(group.root), f"{group.dockerfile}#{name}"])
    requests = actions.requests_of(scheduler, project, group, group.root, dependencies)
    if not group.root.lock:
        group = group.with_lock(_lock_of_another_flavor(project, group.root))
    with scheduler.job(f"Locking {project.label(Ref('stage', name))}") as session:
        outcome = recorder.lock_stage(
            session, group, project.context, dependencies, requests, update
        )
    lock = locks.locks[group.dockerfile]
    files = {key: value for key, value in lock.files.items() if key != name}
    reasons = {key: value for key, value in lock.open.items() if key != name}
    if outcome.lock:
        files[name] = outcome.lock
    else:
        reasons[name] = outcome.why_open
    packages = {**lock.packages, name: outcome.packages}
    return locks.with_lock(project, replace(lock, packages=packages, files=files, open=reasons))


def _lock_of_another_flavor(project: Project, node: Node) -> StageLock | None:
    """A new flavor starts from the lock of one with the same stage, so the two share its image."""
    nodes = project.plan.nodes

    def recipe(one: Node) -> tuple[Stage, object]:
        parent = one.inputs[0]
        return one.stage, recipe(nodes[parent.name]) if parent.kind == "stage" else parent

    same = (one.lock for one in nodes.values() if one.lock and recipe(one) == recipe(node))
    return next(same, None)


def made_binding(projects: Sequence[Project], flavors: frozenset[str], locks: Locks) -> Locks:
    """The locks once all stages of these flavors are in them. Other flavors stay as they were."""
    for project in projects:
        old, lock = project.spec.lock, locks.locks[project.plan.dockerfile]
        same = (one for one in projects if one.plan.dockerfile == project.plan.dockerfile)
        every = {flavor.name for one in same for flavor in one.spec.flavors}
        were_locked = {name for name, binds in old.flavors.items() if binds}
        if old.is_binding and not old.flavors:  # Format 2, which shows that only by its stages.
            listed = {*old.files, *old.open}
            were_locked = {n for n in every if {*open_stages(project, frozenset([n]))} <= listed}
        binds = {name: name in flavors or name in were_locked for name in every}
        if lock != Lock():  # A Dockerfile with nothing to lock needs no file.
            locks = locks.with_lock(project, replace(lock, is_binding=True, flavors=binds))
    return locks


def changes(projects: Iterable[Project], locks: Locks) -> Changes:
    """What new locks change. `moved` is by stage or base. `rebuilds` is by Dockerfile."""
    moved: dict[str, list[str]] = {}
    rebuilds: dict[str, list[str]] = {}
    for project in projects:
        old, new = project.spec.lock.files, locks.locks[project.plan.dockerfile].files
        changed = {n for n in {*old, *new} if _facts(old.get(n)) != _facts(new.get(n))}
        for name in sorted(changed):
            moved[name] = _moved(old.get(name), new.get(name))
        after = locks.applied(project)
        for node in after.plan.nodes.values():
            if changed & {node.name, *(debian.plain_name(ref.name) for ref in node.inputs)}:
                changed.add(node.name)
        stored = (group.root.name for group in after.groups.closure(after.last_nodes))
        rebuilds.setdefault(project.plan.dockerfile, []).extend(n for n in stored if n in changed)
    return {"moved": moved, "rebuilds": {file: names for file, names in rebuilds.items() if names}}


def report(found: Changes) -> str:
    sections = {f"{name}:": lines for name, lines in found["moved"].items()}
    for file, names in found["rebuilds"].items():
        sections[f"This rebuilds {count(len(names), 'stage')} of {file}:"] = names
    texts = ("\n  ".join([head, *capped(lines, _MOST_SHOWN)]) for head, lines in sections.items())
    return "\n".join(texts)


def _moved(old: StageLock | None, new: StageLock | None) -> list[str]:
    if old and new:
        return [str(move) for move in moves.moves(old.files, new.files)] or ["the same files"]
    return [f"locked to {count(len(new.files), 'file')}" if new else "no longer locked"]


def _facts(lock: StageLock | None) -> dict[str, str]:
    return lock.facts if lock else {}


def _names(node: Node) -> tuple[str, str]:
    return node.name, node.stage.name


def _update_of(settings: RunSettings, names: Collection[str]) -> tuple[str, ...] | None:
    """The packages to update; None for all. A refresh of a stage is an update of it."""
    refreshed = map(debian.plain_name, settings.refresh)
    return None if {"all", *names} & {*settings.update, *refreshed} else tuple(settings.update)
