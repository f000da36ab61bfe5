"""The entries of a folder's files, without reading those that have not changed.

A file counts as unchanged while its inode, size, mode, modification time and change time are the
same. No program can set the last, so `cp -p` and `touch -r` hide no edit.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pinwheel.graph.keys import digest
from pinwheel.sources.context import notes, tree

# A second write within one tick of the file system's clock would leave all times as they are.
_SETTLED_NS = 2 * 10**9
_LARGE_BYTES = 1 << 18  # For smaller files, a thread costs more than it saves.
_MOST_UNASKED = 200_000


def signature(status: os.stat_result) -> str:
    return (
        f"{status.st_ino} {status.st_size} {status.st_mode} "
        f"{status.st_mtime_ns} {status.st_ctime_ns}"
    )


def entries_of(places: Sequence[str], sizes: Sequence[int]) -> list[str]:
    """The `tree.context_entry` of each place, with the large files hashed side by side."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        large = {
            place: pool.submit(tree.context_entry, place)
            for place, size in zip(places, sizes)
            if size >= _LARGE_BYTES
        }
        small = {place: tree.context_entry(place) for place in places if place not in large}
    return [small.get(place) or large[place].result() for place in places]


class Hashes:
    def __init__(self, root: Path, kept_in: Path | None = None) -> None:
        """Loads the remembered hashes. Without `kept_in`, nothing is remembered between runs."""
        self._file = kept_in and kept_in / digest("entries", str(root))
        self._known: dict[str, str] | None = None  # By path: its signature, a tab and its entry.
        self.times: dict[str, int] = {}  # The modification time of each path that was asked for.
        self.inodes: dict[str, tuple[int, int]] = {}  # Of those files that have several names.

    def entries(self, places: Mapping[str, str]) -> dict[str, str]:
        """The entry of each path. `places` says where each path is on disk."""
        if self._known is None:
            self._known = notes.read(self._file) if self._file else {}
        known, settled = self._known, time.time_ns() - _SETTLED_NS
        found: dict[str, str] = {}
        changed: dict[str, os.stat_result] = {}
        for path, place in places.items():
            status = os.lstat(place)
            self.times[path] = status.st_mtime_ns
            if inode := tree.shared_inode(status):
                self.inodes[path] = inode
            was, _, entry = known.get(path, "").partition("\t")
            if was == signature(status):
                found[path] = entry
            else:
                changed[path] = status
        sizes = [status.st_size for status in changed.values()]
        found.update(zip(changed, entries_of([places[path] for path in changed], sizes)))
        learnt = {
            path: f"{signature(status)}\t{found[path]}"
            for path, status in changed.items()
            if stat.S_ISREG(status.st_mode) and status.st_ctime_ns < settled
        }
        if learnt and self._file:
            if len(known) > len(self.times) + _MOST_UNASKED:  # Most of those files are gone.
                known = self._known = {path: known[path] for path in known.keys() & self.times}
            known.update(learnt)
            with suppress(OSError):  # It only saves time, and is no fault of the context.
                notes.write(self._file, known)
        return found
