"""The `.image.json` that stands for an image in `dist/`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pinwheel import disk
from pinwheel.execute.results import Result
from pinwheel.oci.names import is_image_name, parse

FORMAT = 1
SUFFIX = ".image.json"


def dump(
    image: Result, names: Sequence[str], platforms: Mapping[str, Result] | None = None
) -> bytes:
    """The text of an `.image.json`. With `platforms`, `image` is that of the main one."""
    whole: dict[str, object] = {
        "format": FORMAT,
        "digest": _digest(image, names),
        "names": names,
        "place": image.place or "engine",
        "plan_key": image.plan_key,
        "build_key": image.build_key,
    }
    if any(one.lacks_lock for one in (image, *(platforms or {}).values())):
        whole["unlocked"] = True
    if platforms:
        whole["platforms"] = {name: _digest(one, names) for name, one in platforms.items()}
    return _text(whole)


def add_index(file: Path, digest: str) -> None:
    """Adds the digest of the index after a push, since an index is only made in a registry."""
    with suppress(OSError, ValueError):
        disk.write_atomically(file, _text({**json.loads(file.read_bytes()), "index": digest}))


def correct_digest(file: Path, image_id: str, digest: str) -> None:
    """Corrects the digest after a push: an image of the classic store had no manifest before."""
    with suppress(OSError, ValueError):
        whole = json.loads(file.read_bytes())
        if whole["digest"] == image_id != digest:
            disk.write_atomically(file, _text({**whole, "digest": digest}))


def _digest(image: Result, names: Sequence[str]) -> str:
    repositories = {parse(name).repository for name in names}
    origins = map(parse, filter(is_image_name, image.origins))
    pushed = (origin.digest for origin in origins if origin.repository in repositories)
    return image.place.partition("@")[2] or next(pushed, image.identity)


def _text(whole: object) -> bytes:
    return f"{json.dumps(whole, indent=2)}\n".encode()
