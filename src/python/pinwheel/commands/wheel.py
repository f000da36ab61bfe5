"""The verbs for one wheel, and for an index in a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pinwheel.wheels import retag as retagging
from pinwheel.wheels.audit import audit
from pinwheel.wheels.index.add import add
from pinwheel.wheels.index.folder_index import FolderIndex
from pinwheel.wheels.index.pages import Change, set_yanked
from pinwheel.wheels.rocm import detect_local

__all__ = ["Change", "add", "audit", "retag", "yank"]


def retag(wheel: Path, local: str | None, folder: Path, platform: str | None) -> Path:
    """Writes a wheel under a new version and platform.

    Without a `local` version, it takes that of the installed ROCm.
    """
    return retagging.retag(wheel, detect_local() if local is None else local, folder, platform)


def yank(index: Path, wheels: Sequence[str], reason: str | None) -> Change:
    """Yanks wheels from an index. With no `reason`, not even an empty one, it takes a yank back."""
    return FolderIndex(index).update(lambda tree: set_yanked(tree, wheels, reason))
