"""`lock` without Pants."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from pinwheel import disk
from pinwheel.builds.summary import Event
from pinwheel.builds.thread_driver import Progress, ThreadDriver
from pinwheel.commands import locking, running
from pinwheel.project.project import Project


def lock(
    projects: Sequence[Project], packages: bool = True, progress: Progress = nullcontext
) -> tuple[list[str], list[Event]]:
    """Locks the projects of one Dockerfile. Gives the files that it wrote, and what it built."""
    first = projects[0]
    flavors = frozenset(name for project in projects for name in project.selected_flavors)
    driver = ThreadDriver(running.settings_of(first), None, first.options.jobs, progress)
    locks: locking.Locks = driver.call(locking.lock_sources, projects, flavors)
    for project in map(locks.applied, projects) if packages else ():
        if nodes := locking.open_stages(project, flavors):
            running.require_inputs(project, nodes)
            driver.query(project, nodes)
            (listed,) = driver.run([locking.list_packages(project, nodes)])
            locks = locks.with_packages(project.plan.dockerfile, listed)
    files = locks.to_write(projects)
    for name, data in files.items():
        path = first.workspace / name
        if path.exists():
            disk.replace_content(path, data)
        else:
            disk.write_atomically(path, data, 0o644)
    return sorted(files), driver.events
