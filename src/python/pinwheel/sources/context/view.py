"""The files that planning sees: the disk as it is, or as it was at a git revision."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from pinwheel.text import read_bytes

_MOST_LINKS = 40  # As in Linux.


class View:
    """The disk as it is. A subclass moves some paths elsewhere."""

    def locate(self, path: str) -> str:
        """Where the file is kept. No folder on the way to `path` may be a link."""
        return path

    def fill(self, paths: Iterable[str]) -> None:
        """Makes these files exist where `locate` says that they are."""

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def children(self, folder: str) -> list[tuple[str, bool]]:
        """The names in a folder, each with whether it is a folder itself, and no link to one."""
        places = ((name, self.locate(os.path.join(folder, name))) for name in self.names(folder))
        return [(name, os.path.isdir(at) and not os.path.islink(at)) for name, at in places]

    def resolve(self, path: Path) -> Path:
        """The absolute path, with every link followed."""
        done, pending, links = "/", list(reversed(path.absolute().parts[1:])), 0
        while pending:
            step = os.path.normpath(os.path.join(done, pending.pop()))
            if links < _MOST_LINKS and os.path.islink(self.locate(step)):
                links += 1
                pending += reversed(Path(os.readlink(self.locate(step))).parts)
            else:
                done = step
        return Path(done)

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(self.locate(str(self.resolve(path))))

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(self.locate(str(self.resolve(path))))

    def glob(self, root: Path, patterns: Sequence[str]) -> list[str]:
        """The files that match, from `root`. As in Pants, a pattern with a leading ! excludes."""
        found: dict[bool, set[str]] = {False: set(), True: set()}
        for pattern in patterns:
            parts = PurePosixPath(pattern.removeprefix("!")).parts
            found[pattern.startswith("!")].update(self._matches(root, PurePosixPath(), parts))
        return sorted(found[False] - found[True])

    def _matches(self, root: Path, at: PurePosixPath, parts: Sequence[str]) -> Iterator[str]:
        if not parts:
            if self.is_file(root / at):
                yield str(at)
        elif self.is_folder(root / at):
            folder = str(self.resolve(root / at))
            if parts[0] == "**":
                yield from self._matches(root, at, parts[1:] or ["*"])
                for name, is_folder in self.children(folder):
                    if is_folder and name[0] != ".":
                        yield from self._matches(root, at / name, parts)
            else:
                for name in fnmatch.filter(self.names(folder), parts[0]):
                    yield from self._matches(root, at / name, parts[1:])

    def read(self, path: Path, shown: str) -> bytes:
        self.fill([real := str(self.resolve(path))])
        return read_bytes(Path(self.locate(real)), shown)


class _Disk(View):
    def children(self, folder: str) -> list[tuple[str, bool]]:
        with os.scandir(folder) as listing:
            return [(item.name, item.is_dir(follow_symlinks=False)) for item in listing]


DISK: View = _Disk()


class ReadFiles(View):
    """Files that were read already, and no others. Their paths are from `root`."""

    def __init__(self, root: Path, files: Mapping[str, bytes]) -> None:
        self._files = {root / path: data for path, data in files.items()}
        self._folders: dict[Path, set[str]] = {}
        for file in self._files:
            for path in (file, *file.parents)[:-1]:
                self._folders.setdefault(path.parent, set()).add(path.name)

    def names(self, folder: str) -> list[str]:
        return list(self._folders[Path(folder)])

    def children(self, folder: str) -> list[tuple[str, bool]]:
        return [(name, Path(folder, name) in self._folders) for name in self.names(folder)]

    def resolve(self, path: Path) -> Path:
        return Path(os.path.abspath(path))

    def is_file(self, path: Path) -> bool:
        return self.resolve(path) in self._files

    def is_folder(self, path: Path) -> bool:
        return self.resolve(path) in self._folders

    def read(self, path: Path, shown: str) -> bytes:
        return self._files[self.resolve(path)]
