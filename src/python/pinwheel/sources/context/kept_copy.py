"""A private copy of some folders that lasts between builds, and is updated where it differs.

BuildKit keeps its own copy under the name of the main context, and asks only for the files whose
name, size or time differ. It would miss other bytes behind the same three, even with --no-cache,
and a new mode of a folder. So this copy knows all that it ever held under its name, and takes a
new name wherever BuildKit could miss a change.
"""

from __future__ import annotations

import os
import posixpath
import stat
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel import disk
from pinwheel.sources.context import notes, tree
from pinwheel.sources.context.hashes import entries_of, signature

MAIN = ""  # The part whose folder has the copy's name.

# Past this many versions of files that are gone, a new name is cheaper than their list.
_MOST_EARLIER = 20_000
_FOLDER = "folder "


@dataclass(frozen=True)
class Part:
    """What one folder of the copy is to hold. Each path's parents are among the paths."""

    source: Path
    entries: Mapping[str, str]  # As `tree.context_entry` gives them. The copy gets these modes.
    times: Mapping[str, int]
    hard_links: Mapping[str, str] = field(default_factory=dict)  # As `tree.hard_links` gives them.

    @property
    def linked(self) -> set[str]:
        return {*self.hard_links, *self.hard_links.values()}


class KeptCopy:
    """A copy of contexts that is kept between runs. Its owner must hold a lock on `place`."""

    def __init__(self, place: Path) -> None:
        self._place, self._file = place, place / "notes"
        self._unfinished = place / "unfinished"
        kept = notes.read(self._file)
        self._name: str = kept.get("name") or _new_name()
        # By part and path: the signature of the copy's file, a tab and its entry.
        self._held: dict[str, dict[str, str]] = kept.get("held", {})
        self._earlier: dict[str, str] = kept.get("earlier", {})  # Entries, by `_stamp`.
        self._could_mislead = self._is_changed = False

    def root(self, part: str) -> Path:
        return self._place / "files" / (part or self._name)

    def entries(self, part: str) -> dict[str, str]:
        return {path: held.partition("\t")[2] for path, held in self._held.get(part, {}).items()}

    def as_part(self, part: str) -> Part:
        """What it holds, as the source of another copy."""
        held = self._held.get(part, {})
        times = {path: int(text.split(" ", 4)[3]) for path, text in held.items()}
        return Part(self.root(part), self.entries(part), times)

    def update(self, parts: Mapping[str, Part]) -> None:
        """A file that is edited meanwhile gets the entry of what was copied.

        Call `release` once BuildKit has stopped reading.
        """
        # The buildx of a run that was killed can go on sending what is changed below.
        self._could_mislead = self._unfinished.exists()
        (self._place / "files").mkdir(parents=True, exist_ok=True)
        self._unfinished.touch()
        for name in self._held.keys() - parts.keys():
            self._update(name, Part(self._place, {}, {}))
            del self._held[name]
        tops = {self.root(name.partition("/")[0]) for name in parts}
        for folder in set((self._place / "files").iterdir()) - tops:
            disk.remove_tree(folder)
        for name, part in parts.items():
            self._update(name, part)
        if self._could_mislead or len(self._earlier) > _MOST_EARLIER:
            old, self._name, self._earlier = self.root(MAIN), _new_name(), {}
            if MAIN in parts:
                old.rename(self.root(MAIN))
            self._is_changed = True
        if self._is_changed or not self._file.exists():
            kept = {"name": self._name, "held": self._held, "earlier": self._earlier}
            notes.write(self._file, kept)

    def release(self) -> None:
        self._unfinished.unlink()

    def _update(self, name: str, part: Part) -> None:
        root, held = self.root(name), self._held.setdefault(name, {})
        root.mkdir(parents=True, exist_ok=True)
        found = _scan(root)
        wanted, times = part.entries, part.times
        right = {
            path
            for path, status in found.items()
            if times.get(path) == status.st_mtime_ns
            and held.get(path) == f"{_signature(status)}\t{wanted[path]}"
        }
        inodes = {path: one for path in found if (one := tree.shared_inode(found[path]))}
        links = tree.hard_links(inodes)
        if links != part.hard_links or not part.linked <= right:
            # All are made anew, and BuildKit is not trusted to follow that in its own copy.
            right -= {*links, *links.values(), *part.linked}
            self._could_mislead = True
        wrong, lacking = found.keys() - right, wanted.keys() - right
        if not (wrong or lacking or len(held) > len(right)):
            return
        self._is_changed = True
        for path in held.keys() - right:
            seen, _, entry = held.pop(path).partition("\t")
            self._earlier[_stamp(name, path, seen, entry)] = entry
        folders = {path for path in wanted if wanted[path].startswith(_FOLDER)}
        opened = {posixpath.dirname(path) for path in wrong | lacking} - {""}
        for path in opened & found.keys():
            if stat.S_ISDIR(found[path].st_mode):
                (root / path).chmod(0o700)
        for path in sorted(wrong, reverse=True):
            if not stat.S_ISDIR(found[path].st_mode):
                (root / path).unlink()
            elif path not in folders:
                (root / path).rmdir()
        for path in sorted(lacking & folders):
            (root / path).mkdir(exist_ok=True)
        files = lacking - folders - part.hard_links.keys()
        made = [path for path in files if tree.copy(part.source / path, root / path)]
        for path in lacking & part.hard_links.keys():
            if (first := root / part.hard_links[path]).is_file() and not first.is_symlink():
                os.link(first, root / path)
                made.append(path)
        made += sorted((lacking | opened) & folders, reverse=True)
        self._finish(name, part, made)

    def _finish(self, name: str, part: Part, paths: list[str]) -> None:
        """Gives new files and their folders their modes and times, and notes what they hold."""
        places = [os.path.join(self.root(name), path) for path in paths]
        for path, place in zip(paths, places):
            kind, _, rest = part.entries[path].partition(" ")
            if kind != "link" and not os.path.islink(place):
                if kind == "folder" or rest.count(" ") > 1:  # An entry ends in their hash.
                    os.chmod(place, 0o700)
                    with suppress(FileNotFoundError):
                        tree.copy_attributes(part.source / path, Path(place))
                os.chmod(place, int(rest.partition(" ")[0], 8))
            os.utime(place, ns=(part.times[path],) * 2, follow_symlinks=False)
        statuses = [os.lstat(place) for place in places]
        entries = entries_of(places, [status.st_size for status in statuses])
        for path, seen, entry in zip(paths, map(_signature, statuses), entries):
            self._held[name][path] = f"{seen}\t{entry}"
            self._could_mislead |= (
                self._earlier.pop(_stamp(name, path, seen, entry), entry) != entry
            )


def _new_name() -> str:
    return f"context-{uuid.uuid4().hex}"


def _signature(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):  # Its content is checked by itself.
        return f"0 0 {status.st_mode} {status.st_mtime_ns} 0"
    return signature(status)


def _stamp(part: str, path: str, seen: str, entry: str) -> str:
    """All that BuildKit compares to see a change."""
    _, size, _, changed, _ = seen.split()
    return f"{part}\0{path}" if entry.startswith(_FOLDER) else f"{part}\0{path}\0{size} {changed}"


def _scan(root: Path) -> dict[str, os.stat_result]:
    found, pending = {}, [""]
    while pending:
        folder = pending.pop()
        with os.scandir(os.path.join(root, folder)) as listing:
            for item in listing:
                status = found[folder + item.name] = item.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{folder}{item.name}/")
    return found
