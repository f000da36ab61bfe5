"""The store on this machine: records, pin trees, wheels, and the layers of components."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from pinwheel import disk
from pinwheel.cache.blobs import Blobs
from pinwheel.cache.records import STORE_FORMAT, Kind, R, hashed, unwrapped, wrapped


class Store:
    def __init__(self, cache: Path) -> None:
        disk.close_cache(cache)
        self._root = cache / "store" / f"v{STORE_FORMAT}"
        self._scratch = cache / "tmp"
        self.blobs = Blobs(self._root / "blobs")
        self.shell_caches = cache / "shell-caches"  # See `execute.checkout_mounts`.
        self.git_cache = cache / "git"
        self.copies = (
            self._root / "copies"
        )  # Of contexts and checkouts. See `sources.context.kept_copy`.
        self.hashes = self._root / "hashes"  # See `sources.context.hashes`.
        self.mount_tickets = self._root / "mount-tickets"  # See `execute.mount_listings`.
        self.tidied = self._root / "tidied"  # See `execute.housekeeping`.

    def get(self, kind: Kind, key: str) -> dict[str, Any] | None:
        try:
            return unwrapped(json.loads(self._path(kind, key).read_bytes()), kind, key)
        except (OSError, ValueError):
            return None

    def load(self, kind: type[R], key: str) -> R | None:
        return kind.of(self.get(kind.KIND, key))

    def put(self, kind: Kind, key: str, value: dict[str, Any]) -> None:
        disk.write_atomically(self._path(kind, key), json.dumps(wrapped(kind, key, value)).encode())

    def forget(self, kind: Kind, key: str) -> None:
        self._path(kind, key).unlink(missing_ok=True)

    def forget_older(self, kind: Kind, before: float) -> None:
        disk.remove_older(self._root / kind, before)

    def remove_free_locks(self) -> None:
        for path in (self._root / "locks").glob("*"):
            disk.remove_lock_unless_held(path)

    def has(self, kind: Kind, key: str) -> bool:
        return self._path(kind, key).exists()

    def touch(self, kind: Kind, key: str) -> None:
        """Notes a use, for pruning by age."""
        with suppress(OSError):
            os.utime(self._path(kind, key))

    def records(self, kind: Kind) -> Iterator[tuple[str, dict[str, Any], float]]:
        """The records of one kind: each key, its value and its last use."""
        for path in (self._root / kind).glob("*.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(path.read_bytes())
                if value := unwrapped(record, kind, record["key"]):
                    yield record["key"], value, path.stat().st_mtime

    def lock(self, key: str) -> AbstractContextManager[None]:
        """Held while a key is built, so that two runs do the work once."""
        return disk.locked(self._root / "locks" / hashed(key))

    def folder(self, content_hash: str) -> Path:
        """Where the files with this hash are kept. Whoever reads them checks the hash."""
        return self._root / "content" / content_hash

    def keep(self, folder: Path, content_hash: str) -> None:
        """Moves in a folder made inside `scratch`."""
        destination = self.folder(content_hash)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with self.lock(content_hash), self.scratch() as old:
            if destination.exists():
                destination.rename(old / "replaced")
            folder.rename(destination)

    def drop(self, content_hash: str) -> None:
        with self.lock(content_hash), self.scratch() as old, suppress(FileNotFoundError):
            self.folder(content_hash).rename(old / "dropped")

    def scratch(self) -> AbstractContextManager[Path]:
        return disk.scratch_folder(self._scratch)

    def _path(self, kind: Kind, key: str) -> Path:
        return self._root / kind / f"{hashed(key)}.json"
