"""Which times a group's files get, and which groups can compare them, as `make` does."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pinwheel.dockerfile.stage import EPOCH, Ref
from pinwheel.execute.results import Result
from pinwheel.graph.keys import Files
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.packages.requests import lists_packages

_MAY_HOLD_A_TREE = re.compile(r"^ADD |^COPY(?: --\S+)*? --from=")
# A program that compares or sets times, where a command starts.
_COMPILES = re.compile(
    r"(?m)(?:^|[;&|(]|\b(?:then|do|sudo|exec) |-c )\s*(?:\w+=\S* +)*"
    r"(?:g?make|ninja|cmake|meson|scons|cargo|touch)(?![\w-])"
)


def has_epoch(group: StageGroup) -> bool:
    return EPOCH in group.root.stage.settings


def are_clamped(group: StageGroup) -> bool:
    """An open stage is left as it is: it cannot repeat, and new times would void its bytecode."""
    is_built_on = bool(group.root.lock) and group.is_read_later
    return has_epoch(group) and not (group.is_open or group.keeps_times or is_built_on)


def epoch(group: StageGroup) -> int | None:
    text = group.root.stage.settings.get(EPOCH, "")
    return int(text) if text.isdecimal() else None


def clamped_to(group: StageGroup) -> int | None:
    """The latest time that a file of its image may have."""
    return epoch(group) if are_clamped(group) else None


def locked_at(group: StageGroup, dependencies: Mapping[Ref, Result], files: Files) -> int:
    """The time of the new files of a locked stage that a later RUN sees. 0 if they keep theirs.

    At the lock's date they are newer than the packages' own files, so bytecode stays valid. A
    stage that may hold sources beside their outputs keeps its times, which `make` could compare.
    """
    lock = group.root.lock
    if not (lock and has_epoch(group) and group.is_read_later) or group.is_open:
        return 0
    steps = [step for node in group.nodes for step in node.stage.steps]
    copies = {step.line for step in steps if step.keyword in ("ADD", "COPY")}
    copied = {
        (read.folder, path)
        for read in (read for node in group.nodes for read in node.stage.files)
        for path, entry in (files(read) if read.line in copies else {}).items()
        if entry.startswith("file ") and not lists_packages(path)
    }
    has_sources = (
        len(copied) + sum(dependency.context_files for dependency in dependencies.values()) > 1
        or any(step.line in copies and _MAY_HOLD_A_TREE.search(step.text) for step in steps)
        or any(step.command and _COMPILES.search(" ".join(step.command.words)) for step in steps)
    )
    return 0 if has_sources else lock.date


def earliest(group: StageGroup) -> int:
    """The time to which older context files are raised, which is done only where no RUN sees them.

    BuildKit lowers later times to the epoch, but would leave earlier ones in the image.
    """
    if group.members:
        readers = (one for one in group.members if any(node.stage.files for node in one.nodes))
        return max(map(earliest, readers), default=0)
    return 0 if _last_run(group) else clamped_to(group) or 0


def can_be_compared(group: StageGroup, dependencies: Mapping[Ref, Result], files: Files) -> bool:
    """Whether a RUN, here or in a later group, sees files whose times it could compare."""
    if (has_epoch(group) and group.reads_times) or group.timed_caches:
        return True
    last_run = _last_run(group)
    if not last_run and not group.is_read_later:
        return False
    return _context_files(group, dependencies, files, None if group.is_read_later else last_run) > 1


def handed_on(group: StageGroup, dependencies: Mapping[Ref, Result], files: Files) -> int:
    """The value of `Result.context_files`. What a sealed compile hands on is its output."""
    if locked_at(group, dependencies, files) or (
        _last_run(group) and not (group.is_open or group.is_locked)
    ):
        return 0
    return min(_context_files(group, dependencies, files), 2)


def _last_run(group: StageGroup) -> tuple[int, int] | None:
    """The index of its node, and its line."""
    steps = ((i, step) for i, node in enumerate(group.nodes) for step in node.stage.steps)
    return max(((i, step.line) for i, step in steps if step.keyword == "RUN"), default=None)


def _context_files(
    group: StageGroup,
    dependencies: Mapping[Ref, Result],
    files: Files,
    until: tuple[int, int] | None = None,
) -> int:
    own = {
        (read.folder, path)
        for index, node in enumerate(group.nodes)
        for read in node.stage.files
        if not until or (index, read.line) <= until
        for path, entry in files(read).items()
        if entry.startswith("file ")
    }
    return len(own) + sum(dependencies[ref].context_files for ref in group.dependencies)
