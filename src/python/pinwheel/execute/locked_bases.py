"""The bootstrapped Debian base from a lock: choosing its files, and making the image from them."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pinwheel.engine import buildx, debian
from pinwheel.engine.client import Image
from pinwheel.engine.log import Log
from pinwheel.engine.render import Rendered
from pinwheel.errors import InputError, UnavailableError
from pinwheel.execute import layer_compression
from pinwheel.execute.package_sources import Finder
from pinwheel.execute.session import Session
from pinwheel.graph.stage_lock import LockedFile, StageLock
from pinwheel.packages import debian_base, moves
from pinwheel.workspace import lock_entries


def lock_base(
    session: Session,
    name: str,
    platform: str,
    old: StageLock | None,
    update: Collection[str] | None,
) -> StageLock | None:
    """Locks the packages of a Debian base, which move together.

    None on a machine that cannot bootstrap Debian.
    """
    if not debian.can_bootstrap():
        return old
    if old and update is not None and not any(moves.is_named(f, update) for f in old.files):
        try:
            Finder(session).obtain(old)
            return old
        except UnavailableError as error:
            session.warnings.append(f"{name} is locked anew: {error.cause}")
    suite = debian.suite_of(name)
    with session.store.scratch() as scratch:
        found = debian.base_files(suite, session.settings.cache_dir, scratch)
    files = [LockedFile("deb", path, sha256, f"{suite} main") for path, sha256 in found.items()]
    suites = {suite: {"Codename": suite, "Suite": suite}}
    lock = StageLock(int(time.time()), platform, lock_entries.ordered(files), suites)
    return lock.after(old)


def make(session: Session, name: str, lock: StageLock, scratch: Path, log: Log) -> Image:
    context, lines = scratch / "context", list(debian_base.DOCKERFILE)
    mirror = debian.known_mirror()
    sources = f"{debian.source_line(mirror, debian.suite_of(name))}\n" if mirror else ""
    try:
        debian_base.write_context(context, lock, Finder(session).obtain(lock), sources)
    except UnavailableError as error:
        if mirror:
            raise
        raise InputError(f"{name} cannot be made: {error.cause}", debian.NAME_A_MIRROR) from None
    rendered = Rendered(lines, [(name, 0)] * len(lines))
    request = buildx.Request("", name, rendered, lock.platform, context, note=session.note_image)
    image = buildx.build(
        session.engine,
        replace(request, locked_at=lock.date, compression=layer_compression.wanted(session)),
        scratch,
        log,
    )
    session.engine.tag(image.name, name)
    return session.engine.keep(name)
