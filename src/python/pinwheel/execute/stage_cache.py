"""Looks for a stage under its build key, and builds and records it if the cache lacks that."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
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
    compile_jobs,
    context_files,
    costs,
    file_times,
    image_transfers,
    mount_refills,
    partial_attributes,
    private_images,
)
from pinwheel.execute.build_keys import PARTIAL, build_key, files_hash, plan_keys, settled
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.buildkit_inputs import refreshed
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.one_version import check_one_version, context_readers
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files
from pinwheel.graph.stage_groups import StageGroup, base_of


def dependencies_of(group: StageGroup) -> list[Ref]:
    return list({**group.dependencies, **bases.bases_of(group)})


def result_from(
    session: Session, group: StageGroup, dependencies: Dependencies, record: StageRecord, key: str
) -> Result:
    private_images.note(session, group, dependencies, record.image)
    args = private_images.args_from_record(group, dependencies, record.args)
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
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Dependencies,
    options: BuildOptions | None = None,
) -> Result | Missing:
    options = options or BuildOptions()
    files = context_files.in_workspace(session, group.dockerfile, context)
    key = build_key(session, group, dependencies, files, compute=True)
    if isinstance(key, Missing):
        return key
    with _lock(session, key), ExitStack() as stack:
        stack.enter_context(compile_jobs.announced(session, group))
        key = settled(session, group, key)
        result = cached(session, group, dependencies, key, options.local, files)
        if result is None:
            scratch = stack.enter_context(session.store.scratch())
            copy = context_files.private_copy(session, group, dependencies, files, scratch)
            files = stack.enter_context(copy)
            # The workspace may have been edited since it was keyed. The copy is what counts.
            key = build_key(session, group, dependencies, files, compute=True)
            if isinstance(key, Missing):
                return key
            check_one_version(session, group, dependencies, files)
            if file_times.can_be_compared(group, dependencies, files):
                session.cached_steps(group).note_record(key)
            built = _built(Call(session, group, dependencies, files, options, scratch), key)
            if isinstance(built, Missing):
                return built
            if added_urls.changed_during_build(session, group, dependencies):
                key = build_key(session, group, dependencies, files, compute=True)
                if isinstance(key, Missing):
                    return key
                key = key.removesuffix(PARTIAL) + PARTIAL if built.paths else key
            result = recorded(session, group, dependencies, files, key, built)
        if not options.defers_sharing:
            _share(session, result)
            costs.share(session, costs.time_key(group))
        return finished(session, group, dependencies, files, result)


def _lock(session: Session, key: str) -> AbstractContextManager[None]:
    """One for a stage's whole and partial key, so that two targets do not each build one."""
    return session.store.lock(key.removesuffix(PARTIAL))


@dataclass(frozen=True)
class Built:
    image: Image
    args: Mapping[str, str]  # Those that a stage built FROM it inherits.
    seconds: float
    paths: Sequence[str] | None = None  # Those that it has, if it is partial.


def _built(call: Call, key: str) -> Built | Missing:
    """A stage that has once been wanted for more than its partial image had is kept whole."""
    session, group, started = call.session, call.group, time.monotonic()
    session.seconds_waited = 0
    earlier, paths = session.store.get("stage", key), group.copied_paths
    has_grown = bool(earlier and earlier.get("paths") != [*paths])
    has_run = bool(earlier and has_grown and earlier["run"] == session.settings.run)
    built = None
    may_be_partial = key.endswith(PARTIAL) and not (group.has_other_readers or has_grown)
    if paths and may_be_partial and not session.settings.builders:
        built, has_run = cache_miss.build_partial(call), True
        if isinstance(built, tuple):
            built = partial_attributes.kept(call, built[0]), built[1]
    if built is None:
        options = replace(call.options, follows_own_run=has_run)
        built, paths = cache_miss.build(replace(call, options=options)), ()
    if isinstance(built, Missing):
        return built
    return Built(*built, time.monotonic() - started - session.seconds_waited, paths or None)


def recorded(
    session: Session,
    group: StageGroup,
    dependencies: Dependencies,
    files: Files,
    key: str,
    built: Built,
) -> Result:
    """Stores a new image under its key."""
    compares_times = file_times.can_be_compared(group, dependencies, files)
    args = private_images.args_to_record(session, group, dependencies, built.args)
    record = StageRecord(built.image.id, args, compares_times, built.paths and [*built.paths])
    result = located(result_from(session, group, dependencies, record, key), built.image)
    session.save(key, record)
    session.cached_steps(group).note_build(compares_times)
    if group.is_component:  # Now, and not in series when its consumer's turn comes.
        files_hash(session, built.image.id, compute=True)
    base = None if built.paths else dependencies.get(base_of(group)[0])
    costs.note(session, group, built.seconds, built.image, base.identity if base else "")
    # What an open stage gave is the team's until a refresh, even if we could not read it.
    stays = group.is_open and not refreshed(session, group)
    return replace(result, seconds=built.seconds, yields_to_team=stays)


def finished(
    session: Session, group: StageGroup, dependencies: Dependencies, files: Files, result: Result
) -> Result:
    """The last steps for a result, whether it was built or found."""
    check_one_version(session, group, dependencies, files)
    keys = plan_keys(session, group, dependencies, files)
    _note(session, group, dependencies, keys, result.seconds)
    result = replace(
        result, lacks_lock=any(dependency.lacks_lock for dependency in dependencies.values())
    )
    return with_origins(result, group, dependencies, files, keys)


def with_origins(
    result: Result,
    group: StageGroup,
    dependencies: Dependencies,
    files: Files,
    keys: Mapping[str, str],
) -> Result:
    """A result with what its dependents must know of how it was made.

    `keys` are its `plan_keys`.
    """
    return replace(
        result,
        plan_key=keys[group.root.name],
        context_files=file_times.handed_on(group, dependencies, files),
        context_readers=context_readers(group, dependencies, keys),
        mount_fillers=mount_refills.fillers_of(group, dependencies, keys[group.root.name]),
    )


def refill_mounts(
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Dependencies,
    options: BuildOptions,
) -> Missing | None:
    """Runs a stored stage's steps again for what they leave in cache mounts. Its result stays."""
    files = context_files.in_workspace(session, group.dockerfile, context)
    with (
        session.store.scratch() as scratch,
        context_files.private_copy(session, group, dependencies, files, scratch) as copy,
    ):
        return cache_miss.run_steps(Call(session, group, dependencies, copy, options, scratch))


def pull_result(session: Session, result: Result) -> Result | None:
    """Pulls a result's image. None if the shared store cannot give it after all."""
    image = image_transfers.load(session, result.identity)
    return located(result, image) if image else None


def share_result(session: Session, result: Result) -> None:
    with _lock(session, result.build_key):
        _share(session, result)


def _share(session: Session, result: Result) -> None:
    is_new = result.seconds is not None and not result.yields_to_team
    image_transfers.share(session, "stage", result.build_key, is_new)


def cached(
    session: Session,
    group: StageGroup,
    dependencies: Dependencies,
    key: str,
    local: bool,
    files: Files | None,
) -> Result | None:
    """The key's result, if its image still exists. `files` are those that the group reads."""
    compares_times = files is not None and file_times.can_be_compared(group, dependencies, files)

    def usable(record: StageRecord | None) -> Result | None:
        if record is None or not older_records.is_trusted(record, compares_times):
            return None
        if not record.has(group.copied_paths):
            return None
        wanted = record.image
        image = (
            image_transfers.load(session, wanted)
            if local
            else image_transfers.existing(session, [wanted]).get(wanted)
        )
        return (
            located(result_from(session, group, dependencies, record, key), image)
            if image
            else None
        )

    refresh = bool(refreshed(session, group))
    record = session.load(StageRecord, key, refresh)
    if (result := usable(record)) or refresh or record is None:
        return result
    # Ours is gone, but the team may have another result for the same key.
    theirs = StageRecord.of(session.get_shared("stage", key))
    return usable(theirs) if theirs != record else None


def _note(
    session: Session,
    group: StageGroup,
    dependencies: Dependencies,
    keys: Mapping[str, str],
    seconds: float | None,
) -> None:
    """Records a build, for `why` and for expected times."""
    started_from = {
        f"{ref.kind} {ref.name}": dependency.identity for ref, dependency in dependencies.items()
    }
    past = PastBuild("", time.time(), seconds, started_from, bool(refreshed(session, group)))
    history = session.history(group.dockerfile)
    for name, planned in keys.items():
        part_of = "" if name == group.root.name else group.root.name
        history.record(name, replace(past, plan_key=planned, part_of=part_of))
