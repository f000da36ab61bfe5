"""A group's contexts: as they are in the workspace, and as the private copy that gets built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pinwheel import disk
from pinwheel.cache.records import hashed
from pinwheel.dockerfile.stage import FileRead, Ref
from pinwheel.errors import PinwheelError
from pinwheel.execute import checkout_copies, file_times
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.kept_copy import KeptCopy


def in_workspace(session: Session, dockerfile: str, context: str) -> Contexts:
    return Contexts.of(session.settings.workspace, dockerfile, context, hashes=session.store.hashes)


def wanted(
    group: StageGroup, dependencies: Mapping[Ref, Result], files: Contexts
) -> tuple[list[FileRead], list[str], int]:
    """What a copy must hold: the reads, the named contexts, and the earliest time of a file."""
    reads = [read for node in group.nodes for read in node.stage.files]
    folders = {ref.name for node in group.nodes for ref in node.inputs if ref.kind == "folder"}
    earliest = file_times.locked_at(group, dependencies, files) or file_times.earliest(group)
    return reads, sorted(folders), earliest


@contextmanager
def private_copy(
    session: Session,
    group: StageGroup,
    dependencies: Mapping[Ref, Result],
    files: Contexts,
    scratch: Path,
) -> Iterator[Contexts]:
    """The copy of the group's last build, brought up to date. Nobody can edit it meanwhile."""
    name = hashed(f"{session.settings.workspace / group.dockerfile} {group.root.name}")
    with ExitStack() as stack:
        try:
            place = stack.enter_context(disk.lasting_folder(session.store.copies, name))
        except BlockingIOError:  # Another run builds this node, from other build args.
            place = scratch / "copy"
        copy = KeptCopy(place)
        with checkout_copies.parts(session, group, dependencies) as pins:
            copied = files.copied_to(copy, *wanted(group, dependencies, files), pins)
            checkout_copies.check_copied(group, copy, pins)
        try:
            yield copied
        except PinwheelError:  # Unlike an interrupt, this comes only once buildx has ended.
            copy.release()
            raise
        copy.release()
