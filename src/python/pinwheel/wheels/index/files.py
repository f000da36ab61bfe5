"""What is published for a wheel: the wheel itself and its metadata file."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from packaging.utils import canonicalize_name

from pinwheel.errors import InputError
from pinwheel.wheels._archive import open_wheel
from pinwheel.wheels._metadata import disagreements, header_values
from pinwheel.wheels._name import WheelName

HTML, JSON = "index.html", "index.json"


@dataclass(frozen=True)
class File:
    name: str
    source: Path | bytes
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, source: Path | bytes) -> File:
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
        return cls(name, source, size, digest(_chunks(source)))

    def chunks(self) -> Iterator[bytes]:
        return _chunks(self.source)


@dataclass(frozen=True)
class Wheel:
    name: WheelName
    file: File
    metadata: File
    requires_python: str

    @property
    def folder(self) -> str:
        return page_folder(self.name)


def read_wheels(paths: Sequence[Path]) -> list[Wheel]:
    """Reads each wheel once. Refuses one that an installer could not use, and two of one name."""
    wheels: dict[object, Wheel] = {}
    for wheel in map(_read, paths):
        first = wheels.setdefault(identity(wheel.file.name), wheel)
        if first.file.sha256 != wheel.file.sha256:
            cause = f"{first.file.source!s} has the same name and other bytes."
            raise InputError(cause, "give only one of them.", str(wheel.file.source))
    return sorted(wheels.values(), key=lambda wheel: wheel.file.name)


def page_folder(name: WheelName) -> str:
    return "/".join(filter(None, (name.version.local, canonicalize_name(name.project))))


def identity(filename: str) -> object:
    """Equal for the spellings of a name that an installer cannot tell apart."""
    try:
        name = WheelName.of(Path(filename))
    except InputError:
        return filename
    return canonicalize_name(name.project), name.version, name.build, *name.tags


def taken(filename: str, place: str, line: int = 0) -> InputError:
    return InputError(
        f"{filename} is already published with other bytes.",
        "give this build a new version or build tag. A published file is never replaced.",
        place,
        line,
    )


def digest(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


def _chunks(source: Path | bytes) -> Iterator[bytes]:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        yield from chunks_of(stream)


def _read(path: Path) -> Wheel:
    with open_wheel(path) as archive:
        if problem := next(disagreements(archive), None):
            raise archive.refusal(problem, "set the name with `pinwheel wheel retag`.")
        if archive.name.version.local in (HTML, JSON):
            raise archive.refusal("the local version is the name of a page", "choose another.")
        for member in archive.members:
            for _ in archive.chunks(member):  # Checks the CRC.
                pass
        metadata = archive.read_metadata("METADATA")
    return Wheel(
        archive.name,
        File.of(path.name, path),
        File.of(f"{path.name}.metadata", metadata),
        " ".join(",".join(header_values(metadata, "Requires-Python")).split()),
    )
