"""The values of --cache-from and --cache-to. A registry that they name is the shared store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pinwheel.engine.flag_values import parse_attributes
from pinwheel.errors import InputError
from pinwheel.oci import names
from pinwheel.text import shorten


@dataclass(frozen=True)
class CacheChoice:
    repository: str = ""  # Empty if there is none.
    mode: str = ""  # `min` or `max` if it is to be written.
    notes: tuple[str, ...] = ()  # On what has no effect.


def choose(cache_from: Iterable[str], cache_to: Iterable[str]) -> CacheChoice:
    """A run has one store. That is the first that it is to write, or else to read."""
    repository, mode, notes = "", "", []
    for flag, texts in (("cache-to", cache_to), ("cache-from", cache_from)):
        for entry in (attributes_of(text) for text in texts if text):
            why = why_unused(entry)
            if not why and repository not in ("", own := names.parse(entry["ref"]).repository):
                why = f"this run's store is {repository}"
            if why:
                notes.append(
                    f"{flag} {shorten(entry.get('ref') or entry['type'])} has no effect: {why}."
                )
            elif not repository:
                repository, mode = own, _mode(entry) if flag == "cache-to" else ""
    return CacheChoice(repository, mode, tuple(notes))


def attributes_of(text: str) -> dict[str, str]:
    """The short form is the name of an image."""
    entry = parse_attributes(text) if "=" in text else {"type": "registry", "ref": text}
    if not entry.get("type") or (entry["type"] == "registry" and not entry.get("ref")):
        raise InputError("a cache lacks its type or its ref.", "write type=registry,ref=NAME.")
    return entry


def why_unused(entry: Mapping[str, str]) -> str:
    """Why a cache cannot be the shared store. Empty if it can."""
    if entry["type"] != "registry":
        return "Pinwheel shares its results only through a registry, as type=registry,ref=NAME"
    return "no registry serves that name" if names.parse(entry["ref"]).is_local else ""


def _mode(entry: Mapping[str, str]) -> str:
    if (mode := entry.get("mode", "min")) not in ("min", "max"):
        raise InputError(f"{shorten(mode)} is no mode of a cache.", "give mode=min or mode=max.")
    return mode
