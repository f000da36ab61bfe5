"""Named contexts that another tool makes, as folders that are keyed like any other."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from pinwheel import disk
from pinwheel.execute.session import Session
from pinwheel.sources.context import tree

_KEPT_SECONDS = 24 * 3600


def keep(session: Session, source: str, executables: Collection[str]) -> str:
    """Copies `source` to a folder named by its content. A sandbox's own modes mean nothing."""
    home = session.settings.logs.with_name("pinwheel-inputs")
    disk.close_folder(home)
    with disk.scratch_folder(home / "tmp") as scratch:
        copy = scratch / "copy"
        shutil.copytree(source, copy, symlinks=True, copy_function=shutil.copyfile)
        copy.chmod(0o755)
        for name in tree.walk(copy):
            if not (path := copy / name).is_symlink():
                path.chmod(0o755 if path.is_dir() or name in executables else 0o644)
        folder = home / "content" / tree.tree_hash(copy)
        with disk.locked(home / "lock"):
            # Another run may be reading it, so only a damaged one is replaced.
            if not folder.is_dir() or tree.tree_hash(folder) != folder.name:
                disk.remove_tree(folder)
                folder.parent.mkdir(exist_ok=True)
                copy.rename(folder)
            os.utime(folder)
            _sweep(folder.parent)
    return str(folder)


def _sweep(parent: Path) -> None:
    for folder in parent.iterdir():
        if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
            disk.remove_tree(folder)
