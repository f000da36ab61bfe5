"""A sparse registry's index, as cargo asks for it and as it keeps it on disk."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

# The version of cargo's cache, that of the index, and no validator: online, it asks anew.
CACHE_HEADER = b"\x03\x02\0\0\0Unknown\0"

CONFIG = "config.json"  # It says where the crates are. cargo needs it offline too.

_USUAL = {
    "default_features": True,
    "features": [],
    "kind": "normal",
    "optional": False,
    "target": None,
}


def prefix_of(crate: str) -> str:
    if len(crate) > 3:
        return f"{crate[:2]}/{crate[2:4]}"
    return f"3/{crate[0]}" if len(crate) == 3 else str(len(crate))


def path_of(crate: str) -> str:
    return f"{prefix_of(crate)}/{crate}".lower()


def download_url(template: str, crate: str, version: str, sha256: str) -> str:
    """`template` is the `dl` of the registry's config.json."""
    values = {"crate": crate, "version": version, "sha256-checksum": sha256}
    values.update(prefix=prefix_of(crate), lowerprefix=prefix_of(crate).lower())
    url = template if "{" in template else template + "/{crate}/{version}/download"
    for name, value in values.items():
        url = url.replace(f"{{{name}}}", value)
    return url


def shortened(line: Mapping[str, Any]) -> dict[str, Any]:
    """A line for the lock, without what is usual, and what only the crate's own tests need."""
    needed = (one for one in line.get("deps", ()) if one.get("kind") != "dev")
    deps = [{k: v for k, v in one.items() if v != _USUAL.get(k)} for one in needed]
    kept = {k: v for k, v in line.items() if k not in ("name", "vers", "pubtime", "yanked")}
    return {name: value for name, value in {**kept, "deps": deps}.items() if value}


def cache_files(index: Mapping[str, Mapping[str, Any]]) -> dict[str, bytes]:
    """By path, cargo's cache of these shortened lines."""
    files: dict[str, bytes] = defaultdict(lambda: CACHE_HEADER)
    for crate, line in sorted(index.items()):
        name, version = crate.split()
        deps = [{**_USUAL, **one} for one in line.get("deps", ())]
        whole = {"name": name, "vers": version, "features": {}, **line, "deps": deps}
        files[path_of(name)] += f"{version}\0{json.dumps(whole, sort_keys=True)}\0".encode()
    return dict(files)
