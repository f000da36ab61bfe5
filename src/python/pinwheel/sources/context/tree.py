"""Files on disk as entries of a key, and private copies of them to build from."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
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


def context_entry(path: str) -> str:
    """A path's `entry`, with the rest that Docker sends: devices and `user.*` attributes.

    A socket arrives as an empty file.
    """
    status = os.lstat(path)
    mode = f"{stat.S_IMODE(status.st_mode):o}"
    if stat.S_ISSOCK(status.st_mode):
        return f"file {mode} {hashlib.sha256().hexdigest()}"
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        kind = "c" if stat.S_ISCHR(status.st_mode) else "b"
        return f"special {mode} {kind}{os.major(status.st_rdev)},{os.minor(status.st_rdev)}"
    attributes = {name: value.hex() for name, value in user_attributes(path).items()}
    return f"{entry(path)} {digest(attributes)}" if attributes else entry(path)


def user_attributes(path: Path | str) -> dict[str, bytes]:
    """A file's `user.*` attributes.

    BuildKit sends the others too, but they belong to this machine and reach no image.
    """
    if sys.platform != "linux":
        return {}
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name) for name in names if name.startswith("user.")}


def copy_attributes(origin: Path, destination: Path) -> None:
    if sys.platform == "linux":
        wanted = user_attributes(origin)
        for name in user_attributes(destination).keys() - wanted.keys():
            os.removexattr(destination, name)
        try:
            for name, value in wanted.items():
                os.setxattr(destination, name, value)
        except OSError as error:
            cause = f"its extended attributes cannot be copied to the cache: {error.strerror}."
            raise InputError(cause, "put the cache on another file system.", str(origin)) from None


def hard_links(inodes: Mapping[str, tuple[int, int]]) -> dict[str, str]:
    """The first name of the same file, for each path that has an earlier one."""
    firsts: dict[tuple[int, int], str] = {}
    pairs = ((path, firsts.setdefault(inodes[path], path)) for path in sorted(inodes))
    return {path: first for path, first in pairs if path != first}


def shared_inode(status: os.stat_result) -> tuple[int, int] | None:
    """The device and inode of a file that has several names."""
    is_shared = status.st_nlink > 1 and stat.S_ISREG(status.st_mode)
    return (status.st_dev, status.st_ino) if is_shared else None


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


def snapshot(source: Path, paths: Iterable[str], destination: Path) -> None:
    """Copies paths and their parents. All get the present time, as the files of a new clone do."""
    destination.mkdir(parents=True)
    made, now = [], time.time_ns()
    for path in sorted(with_parents(paths)):
        if status := copy(source / path, destination / path):
            made.append((destination / path, status.st_mode))
    for place, mode in reversed(made):
        os.utime(place, ns=(now, now), follow_symlinks=False)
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
    """Copies one path; a folder without its mode, time or content. None if it is gone."""
    try:
        mode = (status := origin.lstat()).st_mode
        if stat.S_ISDIR(mode):
            destination.mkdir()
        elif stat.S_ISFIFO(mode):
            os.mkfifo(destination)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            shutil.copyfile(origin, destination, follow_symlinks=False)
        elif stat.S_ISSOCK(mode):
            destination.touch()
        else:
            _copy_device(origin, status, destination)
    except FileNotFoundError:  # Deleted meanwhile. The copy, not the original, is keyed.
        return None
    return status


def _copy_device(origin: Path, status: os.stat_result, destination: Path) -> None:
    try:
        os.mknod(destination, status.st_mode, status.st_rdev)
    except PermissionError:
        fix = "build as root, make it in a RUN, or list it in .dockerignore."
        raise InputError("it is a device, which only root can copy.", fix, str(origin)) from None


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
    """Sets modes as git would have them, whatever the umask."""
    for name in walk(root):
        mode = (root / name).lstat().st_mode
        if not stat.S_ISLNK(mode):
            (root / name).chmod(0o755 if mode & stat.S_IXUSR else 0o644)
