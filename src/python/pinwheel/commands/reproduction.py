"""The job that builds a node again, with no cache, and names what came out differently."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pinwheel.builds import building, context_files, file_times, scheduler
from pinwheel.builds.building import BuildOptions, Needs
from pinwheel.builds.results import Missing, Result
from pinwheel.builds.scheduler import Job, Steps
from pinwheel.builds.session import Session
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.engine.client import stored_name
from pinwheel.engine.contents import File
from pinwheel.graph.units import Unit
from pinwheel.project.project import Planned
from pinwheel.text import capped, shorten

_MOST_FILES = 100


def reproduce(project: Planned, node: str) -> Steps[list[str]]:
    unit, first = project.units.of(node), (yield from scheduler.local_result(node))
    args = (unit, project.context, (yield from scheduler.needs(unit)), first)
    what = f"Building {project.label(Ref('stage', node))} again"
    found: list[str] = yield Job(what, differences, args)
    return found


def differences(
    session: Session, unit: Unit, context: str, needs: Needs, first: Result
) -> list[str]:
    """Empty if the two are the same. The stored result stays as it is."""
    files = context_files.in_workspace(session, unit.dockerfile, context)
    options = BuildOptions(local=True, is_trial=True)
    with session.store.scratch() as scratch:
        with context_files.private_copy(session, unit, needs, files, scratch) as copy:
            built = building.build(session, unit, needs, copy, options, scratch)
        if isinstance(built, Missing):
            raise scheduler.removed(built.needs[0].name)
        second = built[0]
        if second.id == first.identity:
            return []
        old, new = (
            {file.name: file for file in contents.files_of(session.engine, name, scratch)}
            for name in (stored_name(first.identity), second.name)
        )
    session.engine.untag(second.name)
    found = list(_compared(old, new))
    if counts_by_files(unit):
        return found
    hint = "set the build arg SOURCE_DATE_EPOCH, and seal or lock the stage"
    return found or [f"the files are the same, but times or history differ: {hint}"]


def counts_by_files(unit: Unit) -> bool:
    """Whether it keeps real times by design, so that only what is copied from it has one digest."""
    return unit.keeps_times and file_times.has_epoch(unit)


def verdict(subject: str, found: Sequence[str], by_files: bool = False) -> str:
    same = "files" if by_files else "digest"
    head = f"{subject} differs:" if found else f"{subject} gives the same {same}."
    return "\n  ".join([head, *capped(found, _MOST_FILES)]) + "\n"


def _compared(old: dict[str, File], new: dict[str, File]) -> Iterator[str]:
    for name in sorted({*old, *new}):
        path = shorten(f"/{name}", 300)
        if name not in old or name not in new:
            yield f"{path}: only in the {'first' if name in old else 'second'} build"
        elif old[name][:-1] != new[name][:-1]:
            fields = zip(File._fields[:-1], old[name], new[name])
            yield f"{path}: other {', '.join(field for field, was, now in fields if was != now)}"
