"""Files on disk as entries of a key, and private copies of them to build from."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.keys import digest
from pinwheel.text import shorten


def file_sha256(path: Path | str) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()


def entry(path: str) -> str:
    """Type, mode and content. No time and no owner: BuildKit makes every owner root."""
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    if stat.S_ISREG(mode):
        return f"file {stat.S_IMODE(mode):o} {file_sha256(path)}"
    return f"{'folder' if stat.S_ISDIR(mode) else 'special'} {stat.S_IMODE(mode):o}"


def walk(root: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        for name in (*folders, *files):
            yield os.path.relpath(os.path.join(folder, name), root)


def tree_hash(root: Path) -> str:
    return digest("tree", {path: entry(os.path.join(root, path)) for path in walk(root)})


def source_hash(root: Path) -> str:
    """Pin files record this, so unlike a key it can never change its form."""
    hasher = hashlib.sha256()
    for path in sorted(walk(root), key=os.fsencode):
        hasher.update(os.fsencode(f"{path}\0{entry(os.path.join(root, path))}\0"))
    return f"sha256:{hasher.hexdigest()}"


def snapshot(
    source: Path, paths: Iterable[str], destination: Path, not_before: int | None = None
) -> None:
    """Copies paths and their parents. Each keeps its time, but no earlier one than `not_before`.

    Without that argument all get the present time, as the files of a new clone do.
    """
    destination.mkdir(parents=True)
    made, now = [], time.time_ns()
    for path in sorted(with_parents(paths)):
        if status := copy(source / path, destination / path):
            changed = now if not_before is None else max(status.st_mtime_ns, not_before * 10**9)
            made.append((destination / path, status.st_mode, changed))
    for place, mode, changed in reversed(made):
        os.utime(place, ns=(changed, changed), follow_symlinks=False)
        if not stat.S_ISLNK(mode):
            place.chmod(stat.S_IMODE(mode))


def with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def copy(origin: Path, destination: Path) -> os.stat_result | None:
    """Without its mode, time or content if it is a folder. None if it is a socket, or is gone."""
    try:
        mode = (status := origin.lstat()).st_mode
        if stat.S_ISDIR(mode):
            destination.mkdir()
        elif stat.S_ISFIFO(mode):
            os.mkfifo(destination)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            shutil.copyfile(origin, destination, follow_symlinks=False)
        else:
            return None
    except FileNotFoundError:  # Deleted meanwhile. The copy, not the original, is keyed.
        return None
    return status


class TreeWriter:
    """Writes fetched members below one folder. Links come last, so none is written through."""

    def __init__(self, root: Path, origin: str) -> None:
        self._root, self._origin = root, origin
        self._links: dict[Path, str] = {}

    def path(self, name: str) -> Path:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts:
            raise self._refusal(name, "leaves its folder")
        if "\0" in name:
            raise self._refusal(name, "cannot name a file")
        path = self._root.joinpath(*parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise self._refusal(name, "lies inside a file") from None
        return path

    def link(self, name: str, target: str) -> None:
        if not target or "\0" in target:
            raise self._refusal(name, "is a link to no path")
        self._links[self.path(name)] = target

    def finish(self) -> None:
        for path, target in self._links.items():
            if os.path.lexists(path):
                raise self._refusal(str(path.relative_to(self._root)), "is a link and also not")
            path.symlink_to(target)

    def _refusal(self, name: str, what: str) -> InputError:
        cause = f"the source holds {shorten(name)}, which {what}."
        return InputError(cause, "pin a source without that path.", self._origin)


def normalise_modes(root: Path) -> None:
    """As git would have them, whatever the umask."""
    for name in walk(root):
        mode = (root / name).lstat().st_mode
        if not stat.S_ISLNK(mode):
            (root / name).chmod(0o755 if mode & stat.S_IXUSR else 0o644)
