"""Large tables about files, kept between runs. One that is damaged or missing reads as empty."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pinwheel import disk


def read(file: Path) -> dict[str, Any]:
    with suppress(OSError):
        checksum, _, data = file.read_bytes().partition(b"\n")
        if checksum == _checksum(data):
            return dict(json.loads(data))
    return {}


def write(file: Path, table: Mapping[str, Any]) -> None:
    data = json.dumps(table).encode()
    disk.write_atomically(file, b"\n".join((_checksum(data), data)))


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
