"""`archive`: all that some nodes are built from, for a machine with no other network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pinwheel.execute.scheduler import Scheduler
from pinwheel.locks import archive_writer
from pinwheel.workspace.project import Project


def archive(scheduler: Scheduler, wanted: Mapping[Project, Sequence[str]], place: str) -> str:
    """Adds to the archive at `place`, and says in words how much it was given."""
    parts = [archive_writer.archive(scheduler, *item, place) for item in wanted.items()]
    return str(archive_writer.total(parts))
