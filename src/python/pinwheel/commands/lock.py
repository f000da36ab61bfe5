"""`lock`: pins, then bases, then the packages of each stage."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pinwheel import disk
from pinwheel.commands import startup
from pinwheel.execute.calls import job
from pinwheel.execute.run_graph import query_all
from pinwheel.execute.scheduler import Scheduler
from pinwheel.locks import pins_and_bases, stage_packages
from pinwheel.locks.pins_and_bases import Locks
from pinwheel.workspace.joined import parents_first
from pinwheel.workspace.project import Project


@dataclass(frozen=True)
class Locked:
    """What locking has found. Nothing is written yet."""

    files: Mapping[str, bytes]  # The new text of each file that changes, by its path from the root.
    changes: stage_packages.Changes

    @property
    def report(self) -> str:
        return stage_packages.report(self.changes)

    def write(self, root: Path) -> None:
        for name, data in self.files.items():
            if (root / name).exists():
                disk.replace_content(root / name, data)
            else:
                disk.write_atomically(root / name, data, 0o644)


def lock(scheduler: Scheduler, projects: Sequence[Project], whole: Collection[str]) -> Locked:
    """Locks the pins, bases and packages of these projects, and of what they are built on.

    `whole` are the Dockerfiles that have no other project. Only their locks lose entries, and only
    they are limited to the selected flavors.
    """
    projects, settings = parents_first(projects), scheduler.settings
    in_part = {project.plan.dockerfile for project in projects} - set(whole)
    stage_packages.check_update(settings.update, projects)
    others = (project for project in projects if project.plan.dockerfile in in_part)
    flavors = settings.selected_flavors.union(f.name for one in others for f in one.spec.flavors)
    locks = scheduler.result(
        job("Locking pins and bases", pins_and_bases.lock_sources, projects, flavors, in_part)
    )
    if settings.lock_packages:
        locks = scheduler.result(job("", stage_packages.lock_bases, projects, flavors, locks))
        for project in projects:
            stages = pins_and_bases.open_stages(locks.applied(project), flavors)
            locks = _with_stages(scheduler, project, stages, locks)
        locks = stage_packages.made_binding(projects, flavors, locks)
    return Locked(locks.to_write(projects), stage_packages.changes(projects, locks))


def lock_again(scheduler: Scheduler, stages: Mapping[Project, Sequence[str]]) -> Locked:
    """Locks just these stages, whose projects have all else locked."""
    locks = Locks({}, {project.plan.dockerfile: project.spec.lock for project in stages})
    for project, names in stages.items():
        locks = _with_stages(scheduler, project, names, locks)
    return Locked(locks.to_write(stages), stage_packages.changes(stages, locks))


def _with_stages(
    scheduler: Scheduler, original: Project, stages: Sequence[str], locks: Locks
) -> Locks:
    for node in stages:
        project = locks.applied(original)
        startup.require_inputs(project, [node])
        query_all(scheduler, {project: [node]})
        locks = stage_packages.lock_stage(scheduler, project, node, locks)
    return locks
