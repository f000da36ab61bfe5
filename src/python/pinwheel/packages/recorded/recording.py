"""What one recorded build of a stage has fetched."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.graph.stage_lock import CargoRegistry, LockedFile
from pinwheel.packages.traffic import Traffic


class StaysOpen(Exception):
    """Holds the reason for the lock, which names no host, and maybe details for the user."""


@dataclass(frozen=True)
class Fetched:
    file: LockedFile
    source: str  # The URL of its repository or index; for a download, its own.
    content: Path | None  # None where apt has a proxy of its own, which went round ours.


@dataclass
class Recording:
    traffic: Traffic
    notes: Mapping[str, bytes]  # What scripts/record.sh wrote, by path. Each step has a folder.
    fetched: list[Fetched] = field(default_factory=list)
    held: set[str] = field(default_factory=set)  # The hashes of the held files that it took.
    sources: set[str] = field(default_factory=set)  # All that it asked, be it in vain.
    suites: dict[str, dict[str, str]] = field(default_factory=dict)
    conda_folders: dict[str, set[str]] = field(default_factory=dict)  # Those read, by server.
    reuses_lists: bool = False
    cargo: CargoRegistry | None = None
    # By step, what it did that may fail without the network.
    doubts: dict[int, str] = field(default_factory=dict)

    def texts(self, pattern: str) -> list[str]:
        paths = sorted(fnmatch.filter(self.notes, pattern))
        return [self.notes[path].decode(errors="replace") for path in paths]

    @property
    def asking_steps(self) -> set[int]:
        with_apt = (path for path in fnmatch.filter(self.notes, "*/apt") if self.notes[path])
        by_proxy = {request.step for request in self.traffic.requests}
        return by_proxy | {int(path.partition("/")[0]) for path in with_apt}
