"""Keeps a long-lived machine from filling up. One run in each hour does this before it builds."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress

from pinwheel import disk
from pinwheel.cache import pruning
from pinwheel.cache.local import Store
from pinwheel.cache.records import Kind
from pinwheel.engine.images import WORKING_PREFIX
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.text import count, size_text
from pinwheel.workspace.project import Project

_HOUR, _DAY = 3600, 86400
_RETRY_SECONDS = 300
_LOGS_LAST, _WORKING_TAGS_LAST, _NOTES_LAST = 14 * _DAY, 3 * _DAY, 90 * _DAY
# The records that are written for each edit, and that no stored result rests on.
_NOTES: Sequence[Kind] = ("check", "facts", "frames", "packs", "test")


def claim_turn(settings: RunSettings) -> bool:
    """Whether this run is the one to `tidy`. A new store's first turn comes after an hour."""
    with suppress(OSError):  # Where the store cannot be written, the build says so.
        stamp = Store(settings.cache_dir).tidied
        if not stamp.exists():
            disk.write_atomically(stamp, b"")
        elif abs(time.time() - stamp.stat().st_mtime) > _HOUR:
            stamp.touch()
            return True
    return False


def tidy(session: Session) -> bool:
    """Removes what old and killed runs have left. Gives whether the store is over its limit."""
    from pinwheel.execute import store_pruning  # Slow to import, and most runs need none of it.

    store, now = session.store, time.time()
    for folder in (session.settings.cache_dir / "logs").glob("*"):
        disk.remove_older(folder, now - _LOGS_LAST)
        with suppress(OSError):
            if folder.stat().st_mtime < now - _LOGS_LAST:
                folder.rmdir()
    for folder in store.shell_caches.glob("*"):
        with suppress(OSError):  # What a container's root has written may be out of our reach.
            if folder.stat().st_mtime < now - _LOGS_LAST:
                disk.remove_tree(folder)
    for kind in _NOTES:
        store.forget_older(kind, now - _NOTES_LAST)
    store.remove_free_locks()
    for name, _, used in store.records("image"):
        if name.startswith(WORKING_PREFIX) and used < now - _WORKING_TAGS_LAST:
            session.engine.untag(name)
            store.forget("image", name)
    limit = _limit(session.settings)
    if not store_pruning.prune_steps(session, store_pruning.Limits(size=limit)):
        os.utime(store.tidied, (now, now - _HOUR + _RETRY_SECONDS))
    return sum(item.size for item in store_pruning.local_items(session, set())) > limit


def prune_to_limit(session: Session, projects: Sequence[Project]) -> None:
    """Spares what `store` does, and what was used within the hour, which a run may be using."""
    from pinwheel.execute import store_pruning

    limit, needed = _limit(session.settings), store_pruning.needed_here(session, projects)
    items = list(store_pruning.local_items(session, needed))
    old = [one for one in pruning.doomed(items, None, limit) if one.used < time.time() - _HOUR]
    for item in old:
        item.remove()
    if old:
        freed = f"{count(len(old), 'item')} of {size_text(sum(item.size for item in old))}"
        session.warnings.append(
            f"The store was over its `store_size` of {size_text(limit)}, and lost {freed}."
        )


def _limit(settings: RunSettings) -> int:
    return pruning.parse_limit(settings.store_size, shutil.disk_usage(settings.cache_dir).total)
