"""Looks for a stage under its build key, and builds and records it if the cache lacks that."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pinwheel.cache import older_records
from pinwheel.cache.history import PastBuild
from pinwheel.cache.records import StageRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.client import Image
from pinwheel.execute import (
    added_urls,
    bases,
    cache_miss,
    context_files,
    costs,
    file_times,
    image_transfers,
    mount_refills,
    private_images,
)
from pinwheel.execute.build_keys import PARTIAL, build_key, files_hash, plan_keys
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.buildkit_inputs import refreshed
from pinwheel.execute.cache_miss import Needs
from pinwheel.execute.one_version import check_one_version, context_readers
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files
from pinwheel.graph.units import Unit, base_of


def needs_of(unit: Unit) -> list[Ref]:
    return list({**unit.needs, **bases.bases_of(unit)})


def result_from(
    session: Session, unit: Unit, needs: Needs, record: StageRecord, key: str
) -> Result:
    private_images.note(session, unit, needs, record.image)
    args = private_images.args_from_record(unit, needs, record.args)
    return Result(record.image, build_key=key, args=args, is_partial=bool(record.paths))


def located(result: Result, image: Image) -> Result:
    return replace(
        result,
        tags=image.tags,
        place=image.place,
        origins=image.origins,
        is_unloaded=image.is_unloaded,
    )


def build_stage(
    session: Session, unit: Unit, context: str, needs: Needs, options: BuildOptions | None = None
) -> Result | Missing:
    options = options or BuildOptions()
    files = context_files.in_workspace(session, unit.dockerfile, context)
    key = build_key(session, unit, needs, files, compute=True)
    if isinstance(key, Missing):
        return key
    with session.store.lock(key), ExitStack() as stack:
        result = cached(session, unit, needs, key, options.local, files)
        if result is None:
            scratch = stack.enter_context(session.store.scratch())
            copy = context_files.private_copy(session, unit, needs, files, scratch)
            files = stack.enter_context(copy)
            # The workspace may have been edited since it was keyed. The copy is what counts.
            key = build_key(session, unit, needs, files, compute=True)
            if isinstance(key, Missing):
                return key
            check_one_version(session, unit, needs, files)
            if file_times.can_be_compared(unit, needs, files):
                session.cached_steps(unit).note_record(key)
            built = _built(Call(session, unit, needs, files, options, scratch), key)
            if isinstance(built, Missing):
                return built
            if added_urls.changed_during_build(session, unit, needs):
                key = build_key(session, unit, needs, files, compute=True)
                if isinstance(key, Missing):
                    return key
                key = key.removesuffix(PARTIAL) + PARTIAL if built.paths else key
            result = recorded(session, unit, needs, files, key, built)
        if not options.defers_sharing:
            _share(session, result)
            costs.share(session, costs.time_key(unit))
        return finished(session, unit, needs, files, result)


@dataclass(frozen=True)
class Built:
    image: Image
    args: Mapping[str, str]  # Those that a stage built FROM it inherits.
    seconds: float
    paths: Sequence[str] | None = None  # Those that it has, if it is partial.


def _built(call: Call, key: str) -> Built | Missing:
    """A stage that has once been wanted for more than its partial image had is kept whole."""
    session, unit, started = call.session, call.unit, time.monotonic()
    earlier, paths = session.store.get("stage", key), unit.copied_paths
    has_grown = bool(earlier and earlier.get("paths") != [*paths])
    has_run = bool(earlier and has_grown and earlier["run"] == session.settings.run)
    built = None
    may_be_partial = key.endswith(PARTIAL) and not (unit.has_other_readers or has_grown)
    if paths and may_be_partial and not session.settings.builders:
        built, has_run = cache_miss.build_partial(call), True
    if built is None:
        options = replace(call.options, follows_own_run=has_run)
        built, paths = cache_miss.build(replace(call, options=options)), ()
    if isinstance(built, Missing):
        return built
    return Built(*built, time.monotonic() - started, paths or None)


def recorded(
    session: Session, unit: Unit, needs: Needs, files: Files, key: str, built: Built
) -> Result:
    """Stores a new image under its key."""
    compares_times = file_times.can_be_compared(unit, needs, files)
    args = private_images.args_to_record(session, unit, needs, built.args)
    record = StageRecord(built.image.id, args, compares_times, built.paths and [*built.paths])
    result = located(result_from(session, unit, needs, record, key), built.image)
    session.save(key, record)
    session.cached_steps(unit).note_build(compares_times)
    if unit.is_component:  # Now, and not in series when its consumer's turn comes.
        files_hash(session, built.image.id, compute=True)
    base = None if built.paths else needs.get(base_of(unit)[0])
    costs.note(session, unit, built.seconds, built.image, base.identity if base else "")
    # What an open stage gave is the team's until a refresh, even if we could not read it.
    stays = unit.is_open and not refreshed(session, unit)
    return replace(result, seconds=built.seconds, yields_to_team=stays)


def finished(session: Session, unit: Unit, needs: Needs, files: Files, result: Result) -> Result:
    """The last steps for a result, whether it was built or found."""
    check_one_version(session, unit, needs, files)
    keys = plan_keys(session, unit, needs, files)
    _note(session, unit, needs, keys, result.seconds)
    result = replace(result, lacks_lock=any(need.lacks_lock for need in needs.values()))
    return with_origins(result, unit, needs, files, keys)


def with_origins(
    result: Result, unit: Unit, needs: Needs, files: Files, keys: Mapping[str, str]
) -> Result:
    """With what its dependents must know of how it was made. `keys` are its `plan_keys`."""
    return replace(
        result,
        plan_key=keys[unit.root.name],
        context_files=file_times.handed_on(unit, needs, files),
        context_readers=context_readers(unit, needs, keys),
        mount_fillers=mount_refills.fillers_of(unit, needs, keys[unit.root.name]),
    )


def refill_mounts(
    session: Session, unit: Unit, context: str, needs: Needs, options: BuildOptions
) -> Missing | None:
    """Runs a stored stage's steps again for what they leave in cache mounts. Its result stays."""
    files = context_files.in_workspace(session, unit.dockerfile, context)
    with (
        session.store.scratch() as scratch,
        context_files.private_copy(session, unit, needs, files, scratch) as copy,
    ):
        return cache_miss.run_steps(Call(session, unit, needs, copy, options, scratch))


def pull_result(session: Session, result: Result) -> Result | None:
    """None if the shared store cannot give its image after all."""
    image = image_transfers.load(session, result.identity)
    return located(result, image) if image else None


def share_result(session: Session, result: Result) -> None:
    with session.store.lock(result.build_key):
        _share(session, result)


def _share(session: Session, result: Result) -> None:
    is_new = result.seconds is not None and not result.yields_to_team
    image_transfers.share(session, "stage", result.build_key, is_new)


def cached(
    session: Session, unit: Unit, needs: Needs, key: str, local: bool, files: Files | None
) -> Result | None:
    """The key's result, if its image still exists. `files` are those that the unit reads."""
    compares_times = files is not None and file_times.can_be_compared(unit, needs, files)

    def usable(record: StageRecord | None) -> Result | None:
        if record is None or not older_records.is_trusted(record, compares_times):
            return None
        if not record.has(unit.copied_paths):
            return None
        wanted = record.image
        image = (
            image_transfers.load(session, wanted)
            if local
            else image_transfers.existing(session, [wanted]).get(wanted)
        )
        return located(result_from(session, unit, needs, record, key), image) if image else None

    refresh = bool(refreshed(session, unit))
    record = session.load(StageRecord, key, refresh)
    if (result := usable(record)) or refresh or record is None:
        return result
    # Ours is gone, but the team may have another result for the same key.
    theirs = StageRecord.of(session.get_shared("stage", key))
    return usable(theirs) if theirs != record else None


def _note(
    session: Session, unit: Unit, needs: Needs, keys: Mapping[str, str], seconds: float | None
) -> None:
    """For `why`, and for expected times."""
    started_from = {f"{ref.kind} {ref.name}": need.identity for ref, need in needs.items()}
    past = PastBuild("", time.time(), seconds, started_from, bool(refreshed(session, unit)))
    history = session.history(unit.dockerfile)
    for name, planned in keys.items():
        part_of = "" if name == unit.root.name else unit.root.name
        history.record(name, replace(past, plan_key=planned, part_of=part_of))
