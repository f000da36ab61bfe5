"""Whether a stage that is built from its lock has the files that it had with the network."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Callable

from pinwheel.engine.contents import File

# The notes and caches of the tools themselves, in which docs/locks.md says that the two differ.
_LEFT_OUT = re.compile(
    r"\.pinwheel-record|etc/apt/preferences\.d/zzz-pinwheel|usr/local/bin(?:/apt(?:-get|-cache)?)?$"
    r"|var/(?:log|lib/apt/lists|cache/(?:apt|ldconfig))/|(?:etc|var/lib/dbus)/machine-id"
    r"|(?:.*/)?(?:\.cache(?:$|/(?:pip|uv|conda|mamba|rattler)\b)|\.wget-hsts|uv_cache\.json)"
    r"|.*/\.local(?:/share(?:/uv(?:/credentials(?:/[^/]+\.lock)?)?)?)?$"
    r"|.*/registry/(?:index/|CACHEDIR\.TAG)|.*/\.(?:global-cache|package-cache)"
    r"|.*/(?:pkg|cache/download)/sumdb(?:$|/)|.*/\.cache/go-build|.*/go/telemetry"
)
# These must be there. What they hold follows from the other files, or from the order of installing.
_ANY_CONTENT = re.compile(
    r"\.pyc$|\.dist-info/RECORD$|(?:^|/)conda-meta/[^/]+$|^var/cache/debconf/"
    r"|^var/lib/dpkg/(?:[^/]+-old|diversions|statoverride|triggers/.*)$"
)

Listing = Mapping[str, File]


def listing(files: Iterable[File]) -> Listing:
    found = {}
    for file in (file for file in files if not _LEFT_OUT.match(file.name)):
        content = "" if _ANY_CONTENT.search(file.name) else file.content
        found[file.name] = file._replace(content=content, time=0)
    return found


def are_same_changes(recorded: Sequence[File], offline: Sequence[File]) -> bool:
    """Whether the entries of two sets of layers surely change a base alike.

    A folder that only leads to what is left out may be in just one.
    """
    one, other = (
        listing(entry._replace(name=_in_place_of_whiteout(entry.name)) for entry in entries)
        for entries in (recorded, offline)
    )
    parents = {"tmp", "var/tmp", *(posixpath.dirname(e.name) for e in (*recorded, *offline))}
    return one.keys() ^ other.keys() <= parents and all(
        one[path] == other[path] for path in one.keys() & other.keys()
    )


def _in_place_of_whiteout(path: str) -> str:
    """So that the removal of what is left out is left out too."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f"{name[4:]} (removed)") if name.startswith(".wh.") else path


def differences(recorded: Listing, offline: Listing, again: Callable[[], Listing]) -> list[str]:
    """The paths that the lock has changed.

    `again` builds it offline once more. What differs even then, such as a key that a package makes
    up, is not the lock's doing.
    """
    paths = [
        path for path in sorted({*recorded, *offline}) if recorded.get(path) != offline.get(path)
    ]
    if not paths:
        return []
    second = again()
    with_random_names = set(map(posixpath.dirname, offline.keys() ^ second.keys()))

    def has_random_name(path: str) -> bool:
        folder = path
        while folder and folder not in offline:
            folder = posixpath.dirname(folder)
        return folder != path and folder in with_random_names

    return [p for p in paths if offline.get(p) == second.get(p) and not has_random_name(p)]
