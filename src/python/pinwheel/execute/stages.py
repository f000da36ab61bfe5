"""Keys a stage by what its dependencies really gave, and builds it if the cache lacks that key."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pinwheel.cache import older_records
from pinwheel.cache.history import PastBuild
from pinwheel.cache.records import FilesRecord, StageRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError
from pinwheel.execute import (
    bases,
    building,
    context_files,
    costs,
    downloads,
    file_times,
    mount_refills,
    private_images,
    proxies,
    sharing,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.build_request import count_runs, refreshed
from pinwheel.execute.building import Needs
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.one_version import check_one_version, context_readers
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.units import PathRead, Unit, base_of

_PARTIAL = "-partial"


def needs_of(unit: Unit) -> list[Ref]:
    return list({**unit.needs, **bases.bases_of(unit)})


def files_hash(
    session: Session, image_id: str, compute: bool, paths: Sequence[PathRead] = ()
) -> str | None:
    """Of an image's files, or of those at `paths`.

    None if it is not known, and it may not `compute` it or cannot read the image.
    """
    key = f"{image_id} {digest(paths)}" if paths else image_id
    record = session.load(FilesRecord, key)
    if compute and (not record or session.must_share(FilesRecord, key)):
        with session.store.lock(f"files {key}"), session.store.scratch() as scratch:
            record = session.store.load(FilesRecord, key)
            if not record and (image := sharing.find(session, [image_id]).get(image_id)):
                try:
                    found = contents.files_hash(session.engine, image.name, scratch, paths)
                except BuildError:
                    if not image.place:
                        raise
                    return None
                session.save(key, record := FilesRecord(found, image_id if paths else None))
            sharing.share(session, "files", key)
    return record.hash if record else None


def build_key(
    session: Session, unit: Unit, needs: Needs, files: Files, compute: bool
) -> str | Missing:
    """Without `compute`, it reads no image's files and asks no server for a download."""
    if older_unit := older_records.as_keyed_before(unit):
        downloads.answers(session, unit, needs, ask=compute)
        key = _build_key(session, unit, needs, files, compute=False)
        if not (isinstance(key, str) and session.store.has("stage", key)):
            older = _build_key(session, older_unit, needs, files, compute=False)
            if isinstance(older, str) and session.load(StageRecord, older):
                return older
    key = _build_key(session, unit, needs, files, compute)
    return _whole_or_partial(session, unit, key) if isinstance(key, str) else key


def _whole_or_partial(session: Session, unit: Unit, key: str) -> str:
    """A partial image has a key of its own, so that no earlier release takes it for a whole one.

    Once that key has a record, it is the stage's only one, for a whole image too.
    """
    other = key + _PARTIAL
    if unit.root.files_only or not count_runs(unit):
        return key
    is_settled = session.store.has("stage", key) and not refreshed(session, unit)
    if session.store.has("stage", other) or (not is_settled and session.load(StageRecord, other)):
        return other
    return other if unit.copied_paths and not session.load(StageRecord, key) else key


def _build_key(
    session: Session, unit: Unit, needs: Needs, files: Files, compute: bool
) -> str | Missing:
    known = {}
    for ref, by_files in unit.needs.items():
        result = needs[ref]
        if ref.is_built and by_files:
            content = files_hash(session, result.identity, compute, unit.paths_read.get(ref, ()))
            if content is None:
                return building.not_local(needs, ref)
            known[ref] = f"{'paths' if ref in unit.paths_read else 'files'} {content}"
        else:
            known[ref] = f"{result.identity} {json.dumps(result.args, sort_keys=True)}"
    facts = chained_facts(unit.nodes, files, known)
    frontend = bases.frontend_of(unit)
    built_by = frontend and needs[Ref("image", frontend)].identity
    # Without it, the key would be that of results which took these for the stage's platform.
    marks = ["foreign sources"] if any(map(unit.foreign_sources, unit.nodes)) else []
    # Without it, the key would be that of the same files with the epoch for their time.
    if file_times.has_epoch(unit) and unit.keeps_times:
        marks.append("keeps times")
    if unit.is_locked:
        marks.append(
            f"times {file_times.are_clamped(unit)} {file_times.locked_at(unit, needs, files)}"
        )
    if proxies.declared_args(unit, needs):
        marks.append(digest("proxies", proxies.configured()))
    answers = downloads.answers(session, unit, needs, ask=compute)
    if isinstance(answers, Missing):
        return building.not_local(needs, *answers.needs)
    marks += answers
    return digest("build", facts[Ref("stage", unit.root.name)].key, built_by, *marks)


def plan_keys(session: Session, unit: Unit, needs: Needs, files: Files) -> dict[str, str]:
    """By node. Also stores what the keys were made from, for `why`."""
    known = {ref: needs[ref].plan_key for ref in unit.needs if ref.is_built}
    facts = chained_facts(unit.nodes, files, known)
    session.history(unit.dockerfile).remember(facts.values())
    return {node.name: facts[Ref("stage", node.name)].key for node in unit.nodes}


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
            if downloads.changed_during_build(session, unit, needs):
                key = build_key(session, unit, needs, files, compute=True)
                if isinstance(key, Missing):
                    return key
                key = key.removesuffix(_PARTIAL) + _PARTIAL if built.paths else key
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
    may_be_partial = key.endswith(_PARTIAL) and not (unit.has_other_readers or has_grown)
    if paths and may_be_partial and not session.settings.builders:
        built, has_run = building.build_partial(call), True
    if built is None:
        options = replace(call.options, follows_own_run=has_run)
        built, paths = building.build(replace(call, options=options)), ()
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
        return building.run_steps(Call(session, unit, needs, copy, options, scratch))


def pull_result(session: Session, result: Result) -> Result | None:
    """None if the shared store cannot give its image after all."""
    image = sharing.load(session, result.identity)
    return located(result, image) if image else None


def share_result(session: Session, result: Result) -> None:
    with session.store.lock(result.build_key):
        _share(session, result)


def _share(session: Session, result: Result) -> None:
    is_new = result.seconds is not None and not result.yields_to_team
    sharing.share(session, "stage", result.build_key, is_new)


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
            sharing.load(session, wanted)
            if local
            else sharing.existing(session, [wanted]).get(wanted)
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
