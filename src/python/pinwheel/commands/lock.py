"""`lock` without Pants."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace

from pinwheel import disk
from pinwheel.commands import locking, package_locking, running
from pinwheel.execute.calls import job
from pinwheel.execute.scheduler import Progress, Scheduler
from pinwheel.execute.summary import Event
from pinwheel.project.project import Project


def lock(
    projects: Sequence[Project], packages: bool = True, progress: Progress = nullcontext
) -> tuple[list[str], list[Event]]:
    """Also locks what these link to. Gives the files that it wrote, and what it built."""
    return lock_and_compare(projects, packages, progress)[:2]


def _flavors(project: Project, asked: Collection[str]) -> Collection[str]:
    """--flavors is about the Dockerfiles that were asked for, and another may lack those."""
    if project.plan.dockerfile in asked:
        return project.selected_flavors
    return [flavor.name for flavor in project.recipe.flavors]


def lock_and_compare(
    projects: Sequence[Project], packages: bool = True, progress: Progress = nullcontext
) -> tuple[list[str], list[Event], package_locking.Changes]:
    first, whole = projects[0], {one.plan.dockerfile for one in projects if not one.name}
    projects = [replace(one, options=first.options) for one in locking.parents_first(projects)]
    in_part = {one.plan.dockerfile for one in projects} - whole
    package_locking.check_update(first.options.update, projects)
    flavors = frozenset(name for one in projects for name in _flavors(one, whole))
    settings = replace(running.settings_of(first, beside=projects), is_locking=True)
    scheduler = Scheduler(settings, None, first.options.jobs, progress)
    locks = scheduler.result(job("", locking.lock_sources, projects, flavors, in_part))
    if packages:
        locks = scheduler.result(job("", package_locking.lock_bases, projects, flavors, locks))
    for one in projects if packages else ():
        for node in locking.open_stages(locks.applied(one), flavors):
            project = locks.applied(one)
            running.require_inputs(project, [node])
            running.query_all(scheduler, {project: [node]})
            locks = package_locking.lock_stage(scheduler, project, node, locks)
    files = locks.to_write(projects)
    for name, data in files.items():
        path = first.workspace / name
        if path.exists():
            disk.replace_content(path, data)
        else:
            disk.write_atomically(path, data, 0o644)
    return sorted(files), scheduler.events, package_locking.changes(projects, locks)
