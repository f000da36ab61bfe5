"""The store on this machine: small records, pin trees and wheels. Layers stay in the engine."""

from __future__ import annotations

import hashlib
import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from pinwheel import disk

STORE_FORMAT = 1

Kind = Literal["base", "facts", "files", "history", "pin", "stage", "wheel"]


class Store:
    def __init__(self, cache: Path) -> None:
        self._root = cache / "store" / f"v{STORE_FORMAT}"
        self._scratch = cache / "tmp"
        self.git_cache = cache / "git"

    def get(self, kind: Kind, key: str) -> dict[str, Any] | None:
        """A record that is damaged, or was written for another key, is a miss."""
        try:
            record = json.loads(self._path(kind, key).read_bytes())
            value: dict[str, Any] = record["value"]
            return value if record == _record(kind, key, value) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, kind: Kind, key: str, value: dict[str, Any]) -> None:
        disk.write_atomically(self._path(kind, key), json.dumps(_record(kind, key, value)).encode())

    def has(self, kind: Kind, key: str) -> bool:
        return self._path(kind, key).exists()

    def lock(self, key: str) -> AbstractContextManager[None]:
        """Held while a key is built, so that two runs do the work once."""
        return disk.locked(self._root / "locks" / _name(key))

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

    def scratch(self) -> AbstractContextManager[Path]:
        return disk.scratch_folder(self._scratch)

    def _path(self, kind: Kind, key: str) -> Path:
        return self._root / kind / f"{_name(key)}.json"


def _name(key: str) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()


def _record(kind: Kind, key: str, value: dict[str, Any]) -> dict[str, Any]:
    checksum = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
    return {"format": STORE_FORMAT, "kind": kind, "key": key, "value": value, "sha256": checksum}
