"""Which times a unit's files get, and which units can compare them, as `make` does.

BuildKit compresses a locked toolchain twice, to lower its times. A `touch` at the end of its RUN
would miss the layers of COPY and the mount points that the runtime adds, and the digest would then
vary in silence.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from pinwheel.dockerfile.stage import EPOCH, Ref
from pinwheel.execute.results import Result
from pinwheel.graph.keys import Files
from pinwheel.graph.units import Unit
from pinwheel.packages.requirements import lists_packages

_MAY_HOLD_A_TREE = re.compile(r"^ADD |^COPY(?: --\S+)*? --from=")
# A program that compares or sets times, where a command starts.
_COMPILES = re.compile(
    r"(?m)(?:^|[;&|(]|\b(?:then|do|sudo|exec) |-c )\s*(?:\w+=\S* +)*"
    r"(?:g?make|ninja|cmake|meson|scons|cargo|touch)(?![\w-])"
)


def has_epoch(unit: Unit) -> bool:
    return EPOCH in unit.root.stage.settings


def are_clamped(unit: Unit) -> bool:
    """An open stage is left as it is: it cannot repeat, and new times would void its bytecode."""
    is_built_on = bool(unit.root.lock) and unit.is_read_later
    return has_epoch(unit) and not (unit.is_open or unit.keeps_times or is_built_on)


def epoch(unit: Unit) -> int | None:
    text = unit.root.stage.settings.get(EPOCH, "")
    return int(text) if text.isdecimal() else None


def clamped_to(unit: Unit) -> int | None:
    """The latest time that a file of its image may have."""
    return epoch(unit) if are_clamped(unit) else None


def locked_at(unit: Unit, needs: Mapping[Ref, Result], files: Files) -> int:
    """The time of the new files of a locked stage that a later RUN sees. 0 if they keep theirs.

    At the lock's date they are newer than the packages' own files, so bytecode stays valid. A
    stage that may hold sources beside their outputs keeps its times, which `make` could compare.
    """
    lock = unit.root.lock
    if not (lock and has_epoch(unit) and unit.is_read_later) or unit.is_open:
        return 0
    steps = [step for node in unit.nodes for step in node.stage.steps]
    copies = {step.line for step in steps if step.keyword in ("ADD", "COPY")}
    copied = {
        (read.folder, path)
        for read in (read for node in unit.nodes for read in node.stage.files)
        for path, entry in (files(read) if read.line in copies else {}).items()
        if entry.startswith("file ") and not lists_packages(path)
    }
    has_sources = (
        len(copied) + sum(need.context_files for need in needs.values()) > 1
        or any(step.line in copies and _MAY_HOLD_A_TREE.search(step.text) for step in steps)
        or any(step.command and _COMPILES.search(" ".join(step.command.words)) for step in steps)
    )
    return 0 if has_sources else lock.date


def earliest(unit: Unit) -> int:
    """The time to which older context files are raised, which is done only where no RUN sees them.

    BuildKit lowers later times to the epoch, but would leave earlier ones in the image.
    """
    if unit.members:
        readers = (one for one in unit.members if any(node.stage.files for node in one.nodes))
        return max(map(earliest, readers), default=0)
    return 0 if _last_run(unit) else clamped_to(unit) or 0


def can_be_compared(unit: Unit, needs: Mapping[Ref, Result], files: Files) -> bool:
    """Whether a RUN, here or in a later unit, sees files whose times it could compare."""
    if (has_epoch(unit) and unit.reads_times) or unit.timed_caches:
        return True
    last_run = _last_run(unit)
    if not last_run and not unit.is_read_later:
        return False
    return _context_files(unit, needs, files, None if unit.is_read_later else last_run) > 1


def handed_on(unit: Unit, needs: Mapping[Ref, Result], files: Files) -> int:
    """For `Result.context_files`. What a sealed compile hands on is its output."""
    if locked_at(unit, needs, files) or (_last_run(unit) and not (unit.is_open or unit.is_locked)):
        return 0
    return min(_context_files(unit, needs, files), 2)


def _last_run(unit: Unit) -> tuple[int, int] | None:
    """The index of its node, and its line."""
    steps = ((i, step) for i, node in enumerate(unit.nodes) for step in node.stage.steps)
    return max(((i, step.line) for i, step in steps if step.keyword == "RUN"), default=None)


def _context_files(
    unit: Unit, needs: Mapping[Ref, Result], files: Files, until: tuple[int, int] | None = None
) -> int:
    own = {
        (read.folder, path)
        for index, node in enumerate(unit.nodes)
        for read in node.stage.files
        if not until or (index, read.line) <= until
        for path, entry in files(read).items()
        if entry.startswith("file ")
    }
    return len(own) + sum(needs[ref].context_files for ref in unit.needs)
