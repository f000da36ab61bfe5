"""Locked files by their hash: from this machine, an archive, the shared store or their source."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable

from pinwheel.errors import UnavailableError
from pinwheel.execute import image_transfers
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.graph.stage_lock import LockedFile, text_hash
from pinwheel.packages.file_sources import PARALLEL_DOWNLOADS
from pinwheel.sources.context.tree import file_sha256
from pinwheel.text import count

# Writes the file to the path, and returns its SHA-256.
Download = Callable[[LockedFile, Path], str]


def obtain(session: Session, files: Sequence[LockedFile], download: Download) -> dict[str, Path]:
    """Where each is in the store. All are checked, also those that were there already."""

    def one(file: LockedFile) -> Path | UnavailableError:
        with session.store.lock(f"package {file.sha256}"):
            try:
                path = stored(session, file.sha256) or fetch(session, file, download)[1]
            except UnavailableError as error:
                return error
            image_transfers.share(session, "package", file.sha256, is_new=False, file=path)
            return path

    with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
        found = dict(zip((file.sha256 for file in files), pool.map(one, files)))
    if gone := [error for error in found.values() if isinstance(error, UnavailableError)]:
        others = f" It lacks {count(len(gone) - 1, 'other file')} too." if len(gone) > 1 else ""
        raise UnavailableError(gone[0].cause + others)
    return {sha256: path for sha256, path in found.items() if isinstance(path, Path)}


def fetch(session: Session, file: LockedFile, download: Download) -> tuple[str, Path]:
    with session.store.scratch() as scratch:
        sha256 = download(file, scratch / "file")
        return sha256, _keep(session, scratch / "file", sha256)


def keep_received(session: Session, file: Path, sha256: str) -> Path:
    """Takes a file of a recording into the store."""
    with session.store.lock(f"package {sha256}"):
        return stored(session, sha256) or _keep(session, file, sha256)


def stored(session: Session, sha256: str) -> Path | None:
    """A locked file, from anywhere but its source."""
    path = _path(session, sha256)
    if path.is_file() and file_sha256(path) == sha256:
        session.store.touch("package", sha256)
        return path
    with session.store.scratch() as scratch:
        copy = scratch / "file"
        if session.archive and sha256 in session.archive.contents.packages:
            session.archive.copy(sha256, copy)
            return _keep(session, copy, sha256)
        with session.sharing() as shared:
            for store in filter(None, (shared, shared and shared.trusted)):
                with copy.open("wb") as content:
                    is_there = store.repository.download(f"sha256:{sha256}", content)
                if is_there and file_sha256(copy) == sha256:
                    return _keep(session, copy, sha256)
    return None


def keep_text(session: Session, text: str) -> Path:
    """An address is kept like a file, since the lock has only its hash."""
    if not (path := stored(session, text_hash(text))):
        with session.store.scratch() as scratch:
            (scratch / "file").write_bytes(text.encode())
            path = _keep(session, scratch / "file", text_hash(text))
    image_transfers.share(session, "package", text_hash(text), is_new=False, file=path)
    return path


def stored_names(group: StageGroup) -> set[str]:
    """The names, here and in the shared store, of what a group's locks list.

    Pruning must keep the last copy.
    """
    locks = [
        lock for node in group.nodes for lock in (node.lock, *node.base_locks.values()) if lock
    ]
    hashes = {file.sha256 for lock in locks for file in lock.files}
    hashes.update(one for lock in locks for some in lock.addresses.values() for one in some)
    hashes.update(one for lock in locks for one in lock.written_addresses)
    return hashes | set(map(_folder_name, hashes))


def _keep(session: Session, file: Path, sha256: str) -> Path:
    path = _path(session, sha256)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.chmod(0o644)
    file.replace(path)
    session.record("package", sha256, sha256=sha256, folder=path.parent.name)
    return path


def _path(session: Session, sha256: str) -> Path:
    return session.store.folder(_folder_name(sha256)) / "file"


def _folder_name(sha256: str) -> str:
    """A wheel that was built here can have the same hash, and is kept in a folder of that name."""
    return text_hash(f"package {sha256}")
