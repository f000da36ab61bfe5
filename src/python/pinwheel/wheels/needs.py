"""What a wheel asks of the image that installs it: other packages, and shared libraries."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from pathlib import Path

from pinwheel.wheels._archive import open_wheel
from pinwheel.wheels._contents import read_contents
from pinwheel.wheels._metadata import header_values

__all__ = ["Needs", "needs_of_source", "needs_of_wheel"]


@dataclass(frozen=True)
class Needs:
    requirements: frozenset[str]
    """As its metadata spells them, with the Python that it asks for."""
    libraries: frozenset[str] = frozenset()
    """Those that its binaries link to, and that it does not bring."""


def needs_of_wheel(wheel: Path) -> Needs:
    with open_wheel(wheel) as archive:
        metadata = archive.read_metadata("METADATA")
        binaries = read_contents(archive, host=True, gpu=False).binaries
    linked = {library for binary in binaries.values() for library in binary.libraries}
    brought = set(map(posixpath.basename, binaries))
    return Needs(needs_of_source(metadata).requirements, frozenset(linked - brought))


def needs_of_source(metadata: bytes) -> Needs:
    """What a source release requires, from its PKG-INFO."""
    python = (f"Python {wanted}" for wanted in header_values(metadata, "Requires-Python"))
    return Needs(frozenset([*header_values(metadata, "Requires-Dist"), *python]))
