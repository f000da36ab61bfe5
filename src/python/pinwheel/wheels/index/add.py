"""List wheels, which someone else uploads, in an index on disk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pinwheel.errors import InputError
from pinwheel.wheels.index import pages, urls
from pinwheel.wheels.index.files import Wheel, read_wheels
from pinwheel.wheels.index.folder_index import FolderIndex, holds, put


def add(
    root: Path, wheels: Sequence[Path], base_url: str, served: Path | None = None
) -> pages.Change:
    """Adds wheels to an index.

    `served` is the folder that `base_url` serves; a relative or file URL names it by itself. Only a
    wheel that is found in that folder gets a metadata file. A refusal writes nothing.
    """
    urls.check_base(base_url)
    index, entries, beside = FolderIndex(root), [], []
    for wheel in read_wheels(wheels):
        base = urls.fill(base_url, wheel)
        folder = served or _on_disk(base, root, wheel)
        is_there = folder is not None and holds(folder, wheel.file)
        if folder and is_there:
            holds(folder, wheel.metadata)
            beside.append((folder, wheel.metadata))
        elif folder:
            cause = f"{wheel.file.name} is not here, so its link would be dead."
            raise InputError(cause, "copy it here first.", str(folder))
        entries.append(pages.Entry(wheel, urls.join(base, wheel.file.name), is_there))
    pages.add(index, entries)
    for folder, metadata in beside:
        put(folder, metadata)
    return index.update(lambda tree: pages.add(tree, entries))


def _on_disk(base: str, root: Path, wheel: Wheel) -> Path | None:
    parts = urlsplit(base)
    if parts.scheme == "file" or not (parts.scheme or base.startswith("/")):
        return Path(os.path.normpath(root / wheel.folder / unquote(parts.path)))
    return None
