"""The key under which a stage's result is stored, from what its dependencies really gave.

A component is hashed from BuildKit's export of its files, and not from its layer, which lacks the
`user.*` attributes that a consumer can see. A partial image has a key of its own, or an earlier
release that shares the store would take it for the whole stage.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from pinwheel.cache import older_records
from pinwheel.cache.records import FilesRecord, StageRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.errors import BuildError
from pinwheel.execute import added_urls, bases, cache_miss, file_times, image_transfers, proxies
from pinwheel.execute.buildkit_inputs import count_runs, refreshed
from pinwheel.execute.cache_miss import Needs
from pinwheel.execute.results import Missing
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.units import PathRead, Unit

PARTIAL = "-partial"  # At the end of a key whose image may be partial.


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
            if not record and (image := image_transfers.find(session, [image_id]).get(image_id)):
                try:
                    found = contents.files_hash(session.engine, image.name, scratch, paths)
                except BuildError:
                    if not image.place:
                        raise
                    return None
                session.save(key, record := FilesRecord(found, image_id if paths else None))
            image_transfers.share(session, "files", key)
    return record.hash if record else None


def build_key(
    session: Session, unit: Unit, needs: Needs, files: Files, compute: bool
) -> str | Missing:
    """Without `compute`, it reads no image's files and asks no server for a download."""
    if older_unit := older_records.as_keyed_before(unit):
        added_urls.answers(session, unit, needs, ask=compute)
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
    other = key + PARTIAL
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
                return cache_miss.not_local(needs, ref)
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
    answers = added_urls.answers(session, unit, needs, ask=compute)
    if isinstance(answers, Missing):
        return cache_miss.not_local(needs, *answers.needs)
    marks += answers
    return digest("build", facts[Ref("stage", unit.root.name)].key, built_by, *marks)


def plan_keys(session: Session, unit: Unit, needs: Needs, files: Files) -> dict[str, str]:
    """By node. Also stores what the keys were made from, for `why`."""
    known = {ref: needs[ref].plan_key for ref in unit.needs if ref.is_built}
    facts = chained_facts(unit.nodes, files, known)
    session.history(unit.dockerfile).remember(facts.values())
    return {node.name: facts[Ref("stage", node.name)].key for node in unit.nodes}
