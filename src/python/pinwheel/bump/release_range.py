"""What lies between two releases of a Python package, as Markdown for a bump's report."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from packaging.version import Version

from pinwheel.bump.markdown import code, section
from pinwheel.graph.nodes import Pin
from pinwheel.text import count
from pinwheel.wheels.needs import Needs, needs_of_source, needs_of_wheel

_MOST_VERSIONS = 150


def versions_section(old: Version, new: Version, versions: Collection[Version]) -> list[str]:
    """The releases that the bump gains or loses, in order."""
    low, high = sorted((old, new))
    passed = [code(str(version)) for version in versions if low < version <= high]
    verb = "Added" if low == old else "Removed"
    return section(f"{verb}: {count(len(passed), 'release')}", passed, _MOST_VERSIONS)


def needs_of(pin: Pin, files: Path) -> Needs:
    """What a Python release requires. `files` is the pin's fetched folder."""
    if pin.wheel:
        (wheel,) = files.iterdir()
        return needs_of_wheel(wheel)
    metadata = files / "PKG-INFO"
    return needs_of_source(metadata.read_bytes() if metadata.is_file() else b"")


def needs_sections(old: Needs, new: Needs) -> list[str]:
    return [
        *section("Requirements", _differences(old.requirements, new.requirements)),
        *section("Linked libraries", _differences(old.libraries, new.libraries)),
    ]


def _differences(old: frozenset[str], new: frozenset[str]) -> list[str]:
    """What is newly needed comes first, since that can break an image."""
    added = (f"Added {code(name, 200)}" for name in sorted(new - old))
    return [*added, *(f"Removed {code(name, 200)}" for name in sorted(old - new))]
