"""File operations that survive a SIGKILL, which is how Pants cancels a process."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pinwheel.errors import InputError

_LASTING_SECONDS = 14 * 86400
_PRIVATE_CACHE_ENTRIES = ("engine", "git", "logs", "outages", "read-back", "store", "tmp", "turns")
_CACHE_ENTRIES = (*_PRIVATE_CACHE_ENTRIES, "launcher", "pytest", "tools")


def default_cache(env: Mapping[str, str] = os.environ) -> Path:
    given = env.get("PINWHEEL_CACHE")
    shared = env.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(given or Path(shared) / "pinwheel").absolute()


def close_cache(cache: Path) -> None:
    """Keeps other users out of the cache, which holds private sources, logs and build args.

    A folder that has other things too, such as /tmp, is left as it is, and ours in it are closed.
    """
    with suppress(OSError):  # Where it cannot be made or listed, nothing is written to it either.
        cache.mkdir(0o700, parents=True, exist_ok=True)
        if all(name.partition(".")[0] in _CACHE_ENTRIES for name in os.listdir(cache)):
            close_folder(cache)
        else:
            for name in _PRIVATE_CACHE_ENTRIES:
                close_folder(cache / name)


def close_folder(folder: Path) -> None:
    """Leaves a folder that only its owner can enter, making it if need be."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_mode & 0o077 and os.access(folder, os.W_OK):
        if os.geteuid() not in (0, status.st_uid):
            cause = "it belongs to another user, so it cannot be closed to others."
            raise InputError(cause, "take it over with chown, or use another.", str(folder))
        folder.chmod(stat.S_IMODE(status.st_mode) & ~0o077)


def docker_folder(env: Mapping[str, str] = os.environ) -> Path:
    """Where `docker` keeps its settings and logins."""
    return Path(env.get("DOCKER_CONFIG") or Path.home() / ".docker")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # Else it was removed while we waited.
                yield
                return


def remove_lock_unless_held(path: Path) -> None:
    with suppress(OSError), _held(path) as handle:
        if os.fstat(handle).st_nlink:  # Else the name is a newer lock's.
            path.unlink()


def remove_older(folder: Path, before: float) -> None:
    """Removes the files of a folder that were last changed before a time."""
    for path in folder.glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < before:
                path.unlink()


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
    except OSError as error:  # That of a write has no file's name.
        os.unlink(name)
        raise OSError(error.errno, error.strerror, str(path)) from None
    os.chmod(name, mode)
    os.replace(name, path)


def replace_content(path: Path, data: bytes) -> None:
    """Rewrites a user's file. It keeps its mode, and a link to it stays a link."""
    write_atomically(path.resolve(), data, stat.S_IMODE(path.stat().st_mode))


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # A copy keeps the modes of its original, read-only folders included.
        for folder, folders, _ in os.walk(path):
            for inner in (Path(folder, name) for name in folders):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder. Making one sweeps away those whose owners were killed."""
    with ExitStack() as stack:
        with locked(parent / "lock"):
            for other in parent.glob("run-*"):
                remove_unless_held(other)
            folder = Path(tempfile.mkdtemp(dir=parent, prefix="run-"))
            stack.enter_context(_held(folder))
        stack.callback(remove_tree, folder)
        yield folder


@contextmanager
def lasting_folder(parent: Path, name: str, waits: bool = False) -> Iterator[Path]:
    """Held by one process at a time. Unless it `waits`, a second gets a BlockingIOError.

    Making one sweeps away those that nobody has used for two weeks.
    """
    folder = parent / name
    with locked(parent / "lock"):
        for other in () if folder.exists() else parent.iterdir():
            if other.is_dir() and other.stat().st_mtime < time.time() - _LASTING_SECONDS:
                remove_unless_held(other)
        folder.mkdir(0o700, exist_ok=True)  # What it holds may come from a private folder.
        os.utime(folder)
    with _held(folder, waits):
        yield folder


def remove_unless_held(folder: Path) -> None:
    with suppress(OSError), _held(folder):
        remove_tree(folder)


@contextmanager
def _held(folder: Path, waits: bool = False) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield handle
    finally:
        os.close(handle)
