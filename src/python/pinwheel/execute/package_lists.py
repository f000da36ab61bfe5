"""What the open stages installed: for the lock, for drift from it, and for a bill of materials."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pinwheel.cache.records import PackagesRecord
from pinwheel.engine import installed_packages
from pinwheel.errors import BuildError
from pinwheel.execute import image_transfers, stage_cache
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.workspace import lock_file


def packages_in(session: Session, image_id: str) -> Mapping[str, str] | None:
    """The packages of an image. None if they are not on record, and the image cannot be read."""
    with session.store.lock(f"packages {image_id}"):
        record = session.load(PackagesRecord, image_id)
        if record and record.reader < installed_packages.READER_VERSION:
            record = None
        if not record and (image := image_transfers.find(session, [image_id]).get(image_id)):
            try:
                with session.store.scratch() as scratch:
                    found = installed_packages.installed(session.engine, image, scratch)
                record = PackagesRecord(found, installed_packages.READER_VERSION)
            except BuildError:
                if not image.place:
                    raise
                return None
            session.save(image_id, record)
        image_transfers.share(session, "packages", image_id)
    return record.packages if record else None


def share_with_packages(session: Session, result: Result) -> None:
    """A runner that publishes the image later then need not pull it to list them."""
    with ThreadPoolExecutor(1) as pool:
        shared = pool.submit(stage_cache.share_result, session, result)
        if not result.place:
            with suppress(BuildError):
                packages_in(session, result.identity)
    shared.result()


def added_by(
    session: Session, group: StageGroup, dependencies: Dependencies, result: Result
) -> dict[str, str] | Missing:
    """What the group has that its FROM has not. A removed package has the version `none`."""
    base = base_of(group)[0]
    before = packages_in(session, dependencies[base].identity) if base in dependencies else {}
    after = packages_in(session, result.identity)
    if before is None or after is None:
        return Missing((base,))
    names = (name for name in sorted({*before, *after}) if before.get(name) != after.get(name))
    return {name: after.get(name, "none") for name in names}


def build_and_compare(
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Dependencies,
    options: BuildOptions,
    locked: Mapping[str, str] | None,
) -> Result | Missing:
    """Runs `build_stage`, and warns if the build installed other packages than the lock has."""
    result = stage_cache.build_stage(session, group, context, dependencies, options)
    if locked is not None and isinstance(result, Result) and result.seconds is not None:
        found = added_by(session, group, dependencies, result)
        text = "" if isinstance(found, Missing) else lock_file.drift(group.root.name, locked, found)
        if text:
            session.warnings.append(text)
    return result
