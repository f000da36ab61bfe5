"""The name and version that a package gives itself. Its file can have any name."""

from __future__ import annotations

import io
import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO, Any

import zstandard

from pinwheel.graph.stage_lock import plain_name

_AR_MAGIC, _AR_HEADER_BYTES = b"!<arch>\n", 60
_UNREADABLE = (tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError, EOFError, OSError)

Release = tuple[str, str]


def of_deb(path: Path) -> Release | None:
    with suppress(*_UNREADABLE, ValueError), path.open("rb") as file:
        for name, data in members_of_deb(file):
            if name.startswith("control.tar"):
                return _release(_in_tar(io.BytesIO(data), name, r"(\./)?control"), "Package")
    return None


def of_python_file(path: Path) -> Release | None:
    """Of a wheel, or of a source release."""
    wanted, metadata = r"[^/]+\.dist-info/METADATA|(\./)?[^/]+/PKG-INFO", b""
    with suppress(*_UNREADABLE), path.open("rb") as file:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(file) as archive:
                names = (name for name in archive.namelist() if re.fullmatch(wanted, name))
                metadata = next(map(archive.read, names), b"")
        else:
            metadata = _in_tar(file, "", wanted)
    release = _release(metadata, "Name")
    return release and (plain_name(release[0]), release[1])


def index_of_conda_file(path: Path) -> dict[str, Any]:
    """What the package says of itself to a channel. Empty if it is no conda package."""
    with suppress(*_UNREADABLE, ValueError, StopIteration), path.open("rb") as file:
        if not zipfile.is_zipfile(path):
            return dict(json.loads(_in_tar(file, "", "info/index.json")))
        with zipfile.ZipFile(file) as archive:
            name = next(name for name in archive.namelist() if name.startswith("info-"))
            return dict(json.loads(_in_tar(archive.open(name), name, "info/index.json")))
    return {}


def members_of_deb(file: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Those of an `ar` archive, which a .deb is."""
    if file.read(len(_AR_MAGIC)) != _AR_MAGIC:
        return
    while header := file.read(_AR_HEADER_BYTES):
        size = int(header[48:58])
        yield header[:16].decode().rstrip(" /"), file.read(size)
        file.read(size % 2)


def _in_tar(file: IO[bytes], name: str, wanted: str) -> bytes:
    """The first file whose path matches. `name` is the archive's."""
    stream = zstandard.ZstdDecompressor().stream_reader(file) if name.endswith(".zst") else file
    with tarfile.open(fileobj=stream, mode="r|*") as tar:
        for member in tar:
            if re.fullmatch(wanted, member.name) and (found := tar.extractfile(member)):
                return found.read()
    return b""


def _release(metadata: bytes, name_field: str) -> Release | None:
    fields = BytesHeaderParser().parsebytes(metadata)
    name, version = (str(fields.get(one, "")).strip() for one in (name_field, "Version"))
    return (name, version) if name and version else None
