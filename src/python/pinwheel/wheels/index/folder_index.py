"""Pages and files on disk, safe against other writers and against a SIGKILL."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pinwheel.errors import BuildError, InputError
from pinwheel.wheels.index.files import HTML, File, taken
from pinwheel.wheels.index.pages import Change, Tree


class FolderIndex:
    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, path: str) -> bytes | None:
        with _using(self.root / path):
            try:
                return (self.root / path).read_bytes()
            except FileNotFoundError:
                return None

    def children(self, folder: str) -> list[str]:
        return [page.parent.name for page in (self.root / folder).glob(f"[!.]*/{HTML}")]

    def shown(self, path: str) -> str:
        return str(self.root / path)

    def update(self, edit: Callable[[Tree], Change]) -> Change:
        if not self.root.is_dir():
            edit(self)  # A refusal must not leave even the folder behind.
        with _locked(self.root):
            change = edit(self)
            for path, data in change.files.items():
                _write(self.root / path, File.of(path, data))
        return change


def holds(folder: Path, file: File) -> bool:
    """Whether `file` is in `folder`. Refuses other bytes under its name."""
    path = folder / file.name
    with _using(path):
        try:
            found = File.of(file.name, path)
        except FileNotFoundError:
            return False
    if found.sha256 != file.sha256:
        raise taken(file.name, str(folder))
    return True


def put(folder: Path, file: File) -> bool:
    """False if it was there already."""
    with _locked(folder):
        if holds(folder, file):
            return False
        _write(folder / file.name, file)
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    # On the folder itself: a lock file would be served, or committed, with the pages.
    with _using(folder):
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)


def _write(path: Path, file: File) -> None:
    path = path.resolve()
    # A fixed name, which the lock allows, so that a rerun takes over what a killed run left.
    partial = path.with_name(f".{path.name}.partial")
    with _using(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        try:
            with partial.open("xb") as out:
                out.writelines(file.chunks())
                out.flush()
                os.fsync(out.fileno())
            if File.of(file.name, partial).sha256 != file.sha256:
                raise BuildError("the file changed while it was copied.", "run again.", str(path))
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _using(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "check the path, its permissions and the free space."
        raise InputError(f"cannot be used: {error.strerror}.", fix, str(path)) from None
