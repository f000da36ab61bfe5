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
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.results import Missing
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.stage_groups import PathRead, StageGroup

PARTIAL = "-partial"  # At the end of a key whose image may be partial.


def files_key(image_id: str, paths: Sequence[PathRead]) -> str:
    return f"{image_id} {digest(paths)}" if paths else image_id


def files_hash(
    session: Session, image_id: str, compute: bool, paths: Sequence[PathRead] = ()
) -> str | None:
    """The hash of an image's files, or of those at `paths`.

    None if it is not known, and it may not `compute` it or cannot read the image.
    """
    key = files_key(image_id, paths)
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
    session: Session, group: StageGroup, dependencies: Dependencies, files: Files, compute: bool
) -> str | Missing:
    """The key under which a group's result is stored.

    Without `compute`, it reads no image's files and asks no server for a download.
    """
    if older_group := older_records.as_keyed_before(group):
        added_urls.answers(session, group, dependencies, ask=compute)
        key = _build_key(session, group, dependencies, files, compute=False)
        if not (isinstance(key, str) and session.store.has("stage", key)):
            older = _build_key(session, older_group, dependencies, files, compute=False)
            if isinstance(older, str) and session.load(StageRecord, older):
                return older
    key = _build_key(session, group, dependencies, files, compute)
    return _whole_or_partial(session, group, key) if isinstance(key, str) else key


def settled(session: Session, group: StageGroup, key: str) -> str:
    """A key again, after a wait in which another build of the stage may have recorded its twin."""
    twin = key.removesuffix(PARTIAL) if key.endswith(PARTIAL) else key + PARTIAL
    is_taken = session.store.has("stage", twin) and not session.store.has("stage", key)
    return _whole_or_partial(session, group, key.removesuffix(PARTIAL)) if is_taken else key


def _whole_or_partial(session: Session, group: StageGroup, key: str) -> str:
    """A partial image has a key of its own, so that no earlier release takes it for a whole one.

    Once that key has a record, it is the stage's only one, for a whole image too.
    """
    other = key + PARTIAL
    if group.root.files_only or not count_runs(group):
        return key
    is_settled = session.store.has("stage", key) and not refreshed(session, group)
    if session.store.has("stage", other) or (not is_settled and session.load(StageRecord, other)):
        return other
    return other if group.copied_paths and not session.load(StageRecord, key) else key


def _build_key(
    session: Session, group: StageGroup, dependencies: Dependencies, files: Files, compute: bool
) -> str | Missing:
    known = {}
    for ref, by_files in group.dependencies.items():
        result = dependencies[ref]
        if ref.is_built and by_files:
            content = files_hash(session, result.identity, compute, group.paths_read.get(ref, ()))
            if content is None:
                return cache_miss.not_local(dependencies, ref)
            known[ref] = f"{'paths' if ref in group.paths_read else 'files'} {content}"
        else:
            known[ref] = f"{result.identity} {json.dumps(result.args, sort_keys=True)}"
    facts = chained_facts(group.nodes, files, known)
    frontend = bases.frontend_of(group)
    built_by = frontend and dependencies[Ref("image", frontend)].identity
    # Without it, the key would be that of results which took these for the stage's platform.
    marks = ["foreign sources"] if any(map(group.foreign_sources, group.nodes)) else []
    # Without it, the key would be that of the same files with the epoch for their time.
    if file_times.has_epoch(group) and group.keeps_times:
        marks.append("keeps times")
    if group.is_locked:
        marks.append(
            f"times {file_times.are_clamped(group)} "
            f"{file_times.locked_at(group, dependencies, files)}"
        )
    if proxies.declared_args(group, dependencies):
        marks.append(digest("proxies", proxies.configured()))
    answers = added_urls.answers(session, group, dependencies, ask=compute)
    if isinstance(answers, Missing):
        return cache_miss.not_local(dependencies, *answers.dependencies)
    marks += answers
    return digest("build", facts[Ref("stage", group.root.name)].key, built_by, *marks)


def plan_keys(
    session: Session, group: StageGroup, dependencies: Dependencies, files: Files
) -> dict[str, str]:
    """The plan key of each node. It also stores what the keys were made from, for `why`."""
    known = {ref: dependencies[ref].plan_key for ref in group.dependencies if ref.is_built}
    facts = chained_facts(group.nodes, files, known)
    session.history(group.dockerfile).remember(facts.values())
    return {node.name: facts[Ref("stage", node.name)].key for node in group.nodes}
