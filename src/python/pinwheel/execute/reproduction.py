"""The job that builds a node again, with no cache, and names what came out differently."""

from __future__ import annotations

from collections.abc import Iterator

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.engine.client import stored_name
from pinwheel.engine.contents import File
from pinwheel.execute import actions, cache_miss, context_files, file_times
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.text import shorten
from pinwheel.workspace.project import Project


def build_again(scheduler: Scheduler, project: Project, node: str) -> list[str]:
    """Gives a line for each difference from the stored result."""
    group, first = project.groups.of(node), actions.local_result(scheduler, project, node)
    dependencies = actions.dependency_results(scheduler, project, group)
    with scheduler.job(f"Building {project.label(Ref('stage', node))} again") as session:
        return differences(session, group, project.context, dependencies, first)


def differences(
    session: Session, group: StageGroup, context: str, dependencies: Dependencies, first: Result
) -> list[str]:
    """Builds a group again, and lists what differs. The stored result stays as it is."""
    files = context_files.in_workspace(session, group.dockerfile, context)
    options = BuildOptions(local=True, is_uncached=True)
    with session.store.scratch() as scratch:
        with context_files.private_copy(session, group, dependencies, files, scratch) as copy:
            built = cache_miss.build(Call(session, group, dependencies, copy, options, scratch))
        if isinstance(built, Missing):
            raise actions.removed(built.dependencies[0].name)
        second = built[0]
        if second.id == first.identity:
            return []
        old, new = (
            {file.name: file for file in contents.files_of(session.engine, name, scratch)}
            for name in (stored_name(first.identity), second.name)
        )
    session.engine.untag(second.name)
    found = list(_compared(old, new))
    if counts_by_files(group):
        return found
    hint = "set the build arg SOURCE_DATE_EPOCH, and seal or lock the stage"
    return found or [f"the files are the same, but times or history differ: {hint}"]


def counts_by_files(group: StageGroup) -> bool:
    """Whether it keeps real times by design, so that only what is copied from it has one digest."""
    return group.keeps_times and file_times.has_epoch(group)


def _compared(old: dict[str, File], new: dict[str, File]) -> Iterator[str]:
    for name in sorted({*old, *new}):
        path = shorten(f"/{name}", 300)
        if name not in old or name not in new:
            yield f"{path}: only in the {'first' if name in old else 'second'} build"
        elif old[name][:-1] != new[name][:-1]:
            fields = zip(File._fields[:-1], old[name], new[name])
            yield f"{path}: other {', '.join(field for field, was, now in fields if was != now)}"
