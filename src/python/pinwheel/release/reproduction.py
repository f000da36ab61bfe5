"""The job that builds a node again, with no cache, and names what came out differently."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pinwheel.builder import contents
from pinwheel.builder.contents import File
from pinwheel.builder.engine import stored_name
from pinwheel.errors import BuildError
from pinwheel.graph.units import Unit
from pinwheel.release import building, file_times
from pinwheel.release.building import Needs, Order
from pinwheel.release.results import Missing, Result
from pinwheel.release.session import Session
from pinwheel.sources.context import Contexts
from pinwheel.text import capped, shorten

_MOST_FILES = 100


def differences(
    session: Session, unit: Unit, context: str, needs: Needs, first: Result
) -> list[str]:
    """Empty if the two are the same. The stored result stays as it is."""
    files = Contexts.of(session.settings.workspace, unit.dockerfile, context)
    with session.store.scratch() as scratch:
        files = building.snapshot(unit, files, scratch)
        built = building.build(
            session, unit, needs, files, Order(local=True, is_trial=True), scratch
        )
        if isinstance(built, Missing):
            raise BuildError(f"{built.needs[0].name} was removed during the run.", "run again.")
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
    hint = "set the build arg SOURCE_DATE_EPOCH, and seal the stage"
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
