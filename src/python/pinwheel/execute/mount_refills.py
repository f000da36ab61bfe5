"""Finds a cache mount that lacks what an earlier RUN left there, so that this RUN can run again.

A stored stage, and a step in BuildKit's cache, outlive the mounts that they filled: a prune takes
those, and the shared store never had them. `pnpm fetch`, then `pnpm install --offline`, needs both.

A mount of an unknown tool is checked before each build, since a step could read it in any way. A
download cache is checked only once a step has failed: most tools just fetch what it lacks.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import mount_files
from pinwheel.engine.buildx import StepError
from pinwheel.errors import BuildError
from pinwheel.execute.results import MountFiller, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.stage_groups import StageGroup

Dependencies = Mapping[Ref, Result]


class UnfilledMountError(BuildError):
    """A signal that stored stages must run again with these mount ids, and then the group."""

    fillers: Collection[str] = ()
    cache_ids: Mapping[str, str] = {}


def fillers_of(
    group: StageGroup, dependencies: Dependencies, plan_key: str
) -> frozenset[MountFiller]:
    """A result's `mount_fillers`: the group and the stages behind it, with each of their mounts."""
    own = {MountFiller(group.root.name, plan_key, name) for name in group.local_caches}
    return frozenset(own | _behind(dependencies))


def note_filled(
    session: Session,
    group: StageGroup,
    dependencies: Dependencies,
    files: Files,
    cache_ids: Mapping[str, str],
) -> None:
    """Notes that a group's steps have filled their mounts on this machine's engine."""
    if group.local_caches:
        known = {ref: dependencies[ref].plan_key for ref in group.dependencies if ref.is_built}
        plan_key = chained_facts(group.nodes, files, known)[Ref("stage", group.root.name)].key
        for name in group.local_caches:
            session.store.put("filled", _key(plan_key, name, cache_ids), {"at": time.time()})


def require_filled(
    session: Session, group: StageGroup, dependencies: Dependencies, cache_ids: Mapping[str, str]
) -> None:
    """Raises `UnfilledMountError` if a build's mounts lack what earlier stages put there."""
    if fillers := _lacking(session, dependencies, group.timed_caches, cache_ids):
        raise _error(fillers, cache_ids)


def check_failure(
    session: Session,
    group: StageGroup,
    dependencies: Dependencies,
    cache_ids: Mapping[str, str],
    error: StepError,
    started: float,
) -> None:
    """Raises if the failed step has a download cache that lacks what an earlier RUN put there."""
    runs = [(node, step) for node in group.nodes for step in node.stage.steps if step.command]
    places = [(node.name, step.line) for node, step in runs]
    if (error.node, error.line) not in places:
        return
    mounted = [
        {mount.id for mount in node.stage.cache_mounts if mount.flag in step.text}
        for node, step in runs[: places.index((error.node, error.line)) + 1]
    ]
    names = mounted[-1].intersection(group.local_caches).difference(group.timed_caches)
    fillers = _lacking(session, dependencies, names, cache_ids)
    # In the group itself, an earlier step may have come from BuildKit's cache.
    earlier = names.intersection(set().union(*mounted[:-1])) if error.follows_cached_run else ()
    made = mount_files.times_made(session.engine) if earlier else {}
    if fillers or any(made.get(cache_ids.get(name, name), 0) > started for name in earlier):
        raise _error(fillers, cache_ids) from None


def _lacking(
    session: Session,
    dependencies: Dependencies,
    names: Collection[str],
    cache_ids: Mapping[str, str],
) -> set[str]:
    """The stages behind it that have not run since one of these mounts was made."""
    fillers = [filler for filler in _behind(dependencies) if filler.mount in names]
    made = mount_files.times_made(session.engine) if fillers else {}
    lacking = set()
    for filler in fillers:
        ran = session.store.get("filled", _key(filler.plan_key, filler.mount, cache_ids))
        # An id with a variable stands for any that starts as it does.
        start, has_variable, _ = cache_ids.get(filler.mount, filler.mount).partition("$")
        times = (
            at
            for one, at in made.items()
            if one == start or (has_variable and one.startswith(start))
        )
        if not (ran and any(at <= ran["at"] for at in times)):
            lacking.add(filler.node)
    return lacking


def _behind(dependencies: Dependencies) -> set[MountFiller]:
    return {filler for dependency in dependencies.values() for filler in dependency.mount_fillers}


def _key(plan_key: str, name: str, cache_ids: Mapping[str, str]) -> str:
    return digest(plan_key, cache_ids.get(name, name))


def _error(fillers: Collection[str], cache_ids: Mapping[str, str]) -> UnfilledMountError:
    error = UnfilledMountError("a cache mount lacks what an earlier step left in it.", "run again.")
    error.fillers, error.cache_ids = fillers, cache_ids
    return error
