"""Starts a cache mount anew after a refresh or a prune, and when its sources go back in time.

`make` keeps an output that is newer than its source. A source can change and still be older than
what a cache mount holds: a stored stage and a COPY in BuildKit's cache keep the times of their
first build, and `cp -p` keeps a file's. The mount then gets a new id, so the step gives what
`docker build --no-cache` gives.
"""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Optional

from pinwheel.dockerfile.stage import Ref, Step, slot
from pinwheel.engine import contents
from pinwheel.engine.client import Engine
from pinwheel.execute import checkout_copies, image_transfers, refresh
from pinwheel.execute.mount_listings import Listing
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.sources.context import tree
from pinwheel.sources.context.contexts import Contexts

_NOW = math.inf  # The time of what the build itself will write.


class _Source(NamedTuple):
    """One thing that a step can see: a file, the output of an earlier step, or its base."""

    name: str  # A hash, which changes with its content.
    time: float
    # If it was here before, BuildKit may have a step for it, and serve that with its old times.
    may_be_cached: bool = True


@dataclass
class _Use:
    """What one node's builds have shown a cache mount."""

    last: list[str] = field(default_factory=list)
    earlier: list[str] = field(default_factory=list)
    ended: float | None = None  # None while it builds, and after a build that was killed.
    run: str = ""

    def goes_back(self, sources: list[_Source]) -> bool:
        last, earlier = set(self.last), set(self.earlier)
        ended = self.ended or time.time()
        changed = (source for source in sources if source.name not in last)
        return any(s.time <= ended or (s.may_be_cached and s.name in earlier) for s in changed)

    def followed_by(self, sources: list[_Source], run: str) -> _Use:
        cached = {source.name for source in sources if source.may_be_cached}
        return _Use([source.name for source in sources], sorted({*self.earlier, *cached}), run=run)


class Chosen(NamedTuple):
    """The mounts that a build is to use, by their own ids."""

    ids: Mapping[str, str]  # For BuildKit, of each mount that was ever emptied.
    made_at: Mapping[str, float | None]  # Of each mount of an unknown tool. None if it is new.


@contextmanager
def in_use(
    session: Session,
    engine: Engine,
    group: StageGroup,
    dependencies: Mapping[Ref, Result],
    snapshot: Contexts,
) -> Iterator[Chosen]:
    """Chooses a group's mounts, for the time of a build."""
    ids, made_at = _after_refresh(session, engine, group), dict[str, Optional[float]]()
    if not group.timed_caches:
        yield Chosen(ids, made_at)
        return
    sources = [*_own_sources(group, snapshot), *_needed_sources(session, group, dependencies)]
    try:
        for name in group.timed_caches:
            ids[name], made_at[name] = _begin(session, engine, group, name, sources)
        yield Chosen(ids, made_at)
    finally:
        for name in group.timed_caches:
            _end(session, group, record_name(engine, name))


def record_name(engine: Engine, mount: str) -> str:
    """Each builder has a folder of its own under one id, so each has its own records."""
    return f"{mount} on {engine.other_name}" if engine.other_name else mount


def _after_refresh(session: Session, engine: Engine, group: StageGroup) -> dict[str, str]:
    """A mount is emptied once in a run, so that one stage can leave files in it for the next."""
    ids, run = {}, session.settings.run
    travelling = {mount.id for node in group.nodes for mount in node.compiler_caches}
    for node in group.nodes:
        for name in {mount.id for mount in node.stage.cache_mounts} - travelling:
            key = record_name(engine, name)
            with session.store.lock(f"cache mount {key}"):
                record = session.store.get("cache_mount", key) or {"prefix": "", "uses": {}}
                is_due = refresh.is_wanted(session, group.dockerfile, node)
                if is_due and record.get("refreshed_in") != run:
                    record = {"prefix": _new_prefix(), "uses": {}, "refreshed_in": run}
                    session.store.put("cache_mount", key, record)
            if record["prefix"]:
                ids[name] = f"{record['prefix']}-{name}"
    return ids


def _new_prefix() -> str:
    return f"pinwheel-{uuid.uuid4().hex[:12]}"


def _begin(
    session: Session, engine: Engine, group: StageGroup, name: str, sources: list[_Source]
) -> tuple[str, float | None]:
    """The mount's id for BuildKit, and when it was made."""
    run, node = session.settings.run, f"{group.dockerfile} {group.root.name}"
    key = record_name(engine, name)
    with session.store.lock(f"cache mount {key}"):
        record = session.store.get("cache_mount", key) or {"prefix": "", "uses": {}}
        uses = {user: _Use(**use) for user, use in record["uses"].items()}
        # What a stage's own dependency has just left in the mount may be meant for that stage.
        dependencies = (uses.get(f"{group.dockerfile} {ref.name}") for ref in group.dependencies)
        is_handed_on = any(use and (use.run == run or node not in uses) for use in dependencies)
        use = uses.get(node, _Use())
        goes_back = use.goes_back(sources) and not is_handed_on
        is_kept, made_at = record["prefix"] and not goes_back, None
        if is_kept:
            made_at = Listing(session, engine, f"{record['prefix']}-{name}").before_build()
            # After a prune, BuildKit may still have the step that filled it. That runs again only
            # for a new id.
            is_kept = made_at or run in (record.get("made_in"), record.get("refreshed_in"))
        if not is_kept:
            record.update(prefix=_new_prefix(), made_in=run)
        record["uses"][node] = asdict(use.followed_by(sources, run))
        session.store.put("cache_mount", key, record)
    return f"{record['prefix']}-{name}", made_at


def _end(session: Session, group: StageGroup, key: str) -> None:
    with session.store.lock(f"cache mount {key}"):
        record = session.store.get("cache_mount", key) or {"uses": {}}
        if use := record["uses"].get(f"{group.dockerfile} {group.root.name}"):
            use["ended"] = time.time()
            session.store.put("cache_mount", key, record)


def _early_steps(group: StageGroup, node: Node) -> tuple[Step, ...]:
    """A node's steps, less those of the root that come after its last cache mount."""
    steps, flags = node.stage.steps, [mount.flag for mount in node.stage.cache_mounts]
    ends = (i + 1 for i, step in enumerate(steps) if any(flag in step.text for flag in flags))
    return steps[: max(ends, default=0)] if node is group.root else steps


def _own_sources(group: StageGroup, snapshot: Contexts) -> Iterator[_Source]:
    copied = {node.inputs[index] for node in group.nodes for index in node.stage.source_slots}
    for node in group.nodes:
        steps = _early_steps(group, node)
        yield from (_Source(_hash(step.text), _NOW) for step in steps)
        # BuildKit caches a COPY as a whole, but a COPY --from can take any one of its files.
        by_file = node is not group.root and any(
            Ref("stage", n.name) in copied for n in group.nodes
        )
        lines = {0, *(step.line for step in steps)}
        for read in (read for read in node.stage.files if read.line in lines):
            entries, root = snapshot(read), snapshot.folder(read.folder).root
            yield _Source(_hash(read.path, entries), _NOW)
            for path, entry in entries.items():
                if not entry.startswith("folder "):
                    yield _Source(_hash(path, entry), (root / path).lstat().st_mtime, by_file)


def _needed_sources(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result]
) -> Iterator[_Source]:
    early = {
        ref
        for node in group.nodes
        for index, ref in enumerate(node.inputs)
        if not index or any(slot(index) in step.text for step in _early_steps(group, node))
    }
    for ref in early & group.dependencies.keys():
        if pin := checkout_copies.of(group).get(ref):
            with checkout_copies.files(session, pin, dependencies[ref]) as part:
                files = (item for item in part.entries.items() if not item[1].startswith("folder "))
                yield from (_Source(_hash(*item), part.times[item[0]] / 1e9) for item in files)
        elif ref.kind == "pin":
            root = session.store.folder(dependencies[ref].identity)
            for path in tree.walk(root):
                yield _Source(_hash(path, tree.entry(str(root / path))), _NOW)
        elif group.dependencies[ref] and (
            image := image_transfers.load(session, dependencies[ref].identity)
        ):
            with session.store.scratch() as scratch:
                paths = group.paths_read.get(ref, ())
                for file in contents.files_read(session.engine, image.name, scratch, paths):
                    yield _Source(_hash(*file[:-1]), file.time)
        else:  # A toolchain is too large to list, so any change of it counts as going back.
            yield _Source(_hash(dependencies[ref].identity), 0)


def _hash(*parts: object) -> str:
    return digest(*parts)[:16]
