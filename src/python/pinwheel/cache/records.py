"""The form of a record, which is the same in every store."""

from __future__ import annotations

import hashlib
import json
from typing import Any, Literal

STORE_FORMAT = 1

Kind = Literal[
    "base",
    "cache_mount",
    "context",
    "facts",
    "files",
    "history",
    "image",
    "origin",
    "packages",
    "pin",
    "published",
    "refresh",
    "stage",
    "steps",
    "test",
    "time",
    "wheel",
]


def hashed(key: str) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()


def wrapped(kind: Kind, key: str, value: dict[str, Any]) -> dict[str, Any]:
    checksum = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
    return {"format": STORE_FORMAT, "kind": kind, "key": key, "value": value, "sha256": checksum}


def unwrapped(record: Any, kind: Kind, key: str) -> dict[str, Any] | None:
    """A record that is damaged, or was written for another key, is a miss."""
    value = record.get("value") if isinstance(record, dict) else None
    return value if isinstance(value, dict) and record == wrapped(kind, key, value) else None
