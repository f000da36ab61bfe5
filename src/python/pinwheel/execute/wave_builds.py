"""Plans a Dockerfile's waves, and builds one. `graph.waves` says what a wave is.

A wave only writes records, and each stage's action checks its own. No order of events can then put
a result under a wrong key.
"""

from __future__ import annotations

import threading
import time
from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.buildx import StepError
from pinwheel.engine.client import Image
from pinwheel.engine.log import log_path, step_seconds
from pinwheel.errors import PinwheelError
from pinwheel.execute import (
    build_keys,
    cache_miss,
    components,
    context_files,
    file_times,
    refresh,
    stage_cache,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.buildkit_inputs import count_runs
from pinwheel.execute.cache_query import CacheQuery
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph import waves
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.graph.uses import has_run
from pinwheel.sources.context.contexts import Contexts
from pinwheel.workspace.project import Project

Dependencies = Mapping[Ref, Result]


class Planner:
    """Puts each miss into its wave when the first image that needs it is asked for."""

    def __init__(self, project: Project, query: CacheQuery) -> None:
        self._project, self._query = project, query
        self._lock = threading.Lock()
        self._planned: set[str] = set()
        self._waves: dict[str, Sequence[StageGroup]] = {}

    def wave_of(self, node: str) -> Sequence[StageGroup]:
        """The groups that one call builds with a node. Empty if it is built alone."""
        return self._waves.get(node, ())

    def plan(self, root: str) -> None:
        with self._lock:
            if root in self._planned or Ref("stage", root) in self._query.cached:
                return
            session = Session(self._query.settings, self._query.engine)
            groups = self._misses_behind(root)
            new = [group for group in groups if group.root.name not in self._planned]
            self._planned.update(group.root.name for group in new)
            misses = {Ref("stage", group.root.name) for group in groups}
            misses.update(
                ref for group in groups for ref in group.dependencies if ref.kind == "link"
            )
            candidates = [self._candidate(session, one) for one in new if _can_join(session, one)]
            for wave in waves.group(candidates, misses):
                self._waves.update((group.root.name, wave) for group in wave)

    def _misses_behind(self, root: str) -> list[StageGroup]:
        """The cache misses behind a root, in order.

        What a cached result was built from is not needed.
        """
        wanted, found = {root}, []
        for group in reversed(self._project.groups.closure([root])):
            if (
                group.root.name in wanted
                and Ref("stage", group.root.name) not in self._query.cached
            ):
                wanted.update(ref.name for ref in group.dependencies if ref.kind == "stage")
                found.append(group)
        return found[::-1]

    def _candidate(self, session: Session, group: StageGroup) -> waves.Candidate:
        seconds = session.history(group.dockerfile).seconds(group.root.name)
        pace: waves.Pace = "slow"
        if not count_runs(group) or (seconds is not None and seconds < waves.QUICK_SECONDS):
            pace = "quick"
        elif seconds is None and not session.settings.shared_store:
            pace = "new"
        return waves.Candidate(group, pace, self._kind(group))

    def _kind(self, group: StageGroup) -> Hashable:
        """The images that it is for, and all that holds for a whole call."""
        stage = group.root.stage
        reads_context = any(node.stage.files for node in group.nodes)
        return (
            self._project.roles.images[group.root.name],
            stage.platform,
            tuple(sorted(stage.settings.items())),
            file_times.earliest(group) if reads_context else 0,
        )


def _can_join(session: Session, group: StageGroup) -> bool:
    """Whatever has a way of its own to run, to be shared or to fail is built alone."""
    settings = session.settings
    return (
        components.is_plain(group)
        and cache_miss.makes_own_layers(session)
        and not (
            group.is_open or group.is_locked or group.local_caches or settings.shell_on_failure
        )
        and not (settings.shared_store and count_runs(group) > 1)
        and not any(
            node.stage.downloads
            or node.compile_jobs
            or node.stage.reads_anything
            or node.stage.needs_frontend
            or refresh.is_wanted(session, group.dockerfile, node)
            for node in group.nodes
        )
    )


@dataclass
class Outcome:
    """What a wave has built or found. A member that is not in it is to be built alone."""

    # By node: the results that it was keyed by, and its own.
    results: dict[str, tuple[Dependencies, Result]] = field(default_factory=dict)
    error: PinwheelError | None = None  # Of a step, and so of each member that has no result.


def find_cached(
    session: Session,
    members: Sequence[StageGroup],
    context: str,
    dependencies: Dependencies,
    outcome: Outcome,
) -> list[StageGroup]:
    """Adds those that the cache has by now to the outcome, and gives the others."""
    files = context_files.in_workspace(session, members[0].dockerfile, context)
    known, missing = dict(dependencies), []
    for group in members:
        own = _dependencies_of(group, known)
        if own is not None and (result := _look_up(session, group, own, files)):
            known[Ref("stage", group.root.name)] = result
            outcome.results[group.root.name] = own, result
        else:
            missing.append(group)
    return missing


def build(
    session: Session,
    members: Sequence[StageGroup],
    context: str,
    dependencies: Dependencies,
    log: str,
    outcome: Outcome,
) -> None:
    """Builds a wave.

    If a step fails, the members whose steps were done are still stored. With `keep_going`, so are
    all that do not depend on it.
    """
    found = {Ref("stage", node): result for node, (_, result) in outcome.results.items()}
    try:
        _build(session, members, context, {**dependencies, **found}, log, outcome)
    except StepError as error:
        session.announce(error)
        dropped: set[Ref] = set()
        for group in members:
            if _is_dropped(session, group, error) or dropped & group.dependencies.keys():
                dropped.add(Ref("stage", group.root.name))
        others = [group for group in members if Ref("stage", group.root.name) not in dropped]
        if dropped and others:  # BuildKit still has the steps that they had finished.
            build(session, others, context, dependencies, f"{log} rest", outcome)
        raise
    except PinwheelError:  # Each is then built alone, which gives the error its right stage.
        return


def _is_dropped(session: Session, group: StageGroup, error: StepError) -> bool:
    """Whether a member of a wave is given up, after a step of that wave has failed."""
    with_runs = {node.name for node in group.nodes if has_run(node)}
    is_unfinished = bool(with_runs - error.finished_nodes)
    return error.node in with_runs or (is_unfinished and not session.settings.keep_going)


def _build(
    session: Session,
    members: Sequence[StageGroup],
    context: str,
    dependencies: Dependencies,
    log: str,
    outcome: Outcome,
) -> None:
    whole = components.fused(session, members, dependencies)
    outside = {ref: dependencies[ref] for ref in stage_cache.dependencies_of(whole)}
    workspace = context_files.in_workspace(session, whole.dockerfile, context)
    with ExitStack() as stack:
        first = (
            (group, own)
            for group in members
            if (own := _dependencies_of(group, dependencies)) is not None
        )
        keys = [build_keys.build_key(session, group, own, workspace, False) for group, own in first]
        for key in sorted({key for key in keys if isinstance(key, str)}):
            stack.enter_context(session.store.lock(key))
            if session.store.has("stage", key) and _is_from_another_run(session, key):
                return
        scratch = stack.enter_context(session.store.scratch())
        copy = context_files.private_copy(session, whole, outside, workspace, scratch)
        files, started = stack.enter_context(copy), time.monotonic()
        if any(session.cached_steps(group).are_old() for group in members):
            return
        options = BuildOptions(defers_sharing=True, log=log)
        call = Call(session, whole, outside, files, options, scratch)
        session.seconds_waited = 0
        images = cache_miss.on_own_engine(call, components.build)
        if not isinstance(images, Missing):
            total = time.monotonic() - started - session.seconds_waited
            seconds = _seconds_of(session, members, log, total)
            _record(session, members, dependencies, files, images, seconds, outcome)


def _record(
    session: Session,
    members: Sequence[StageGroup],
    dependencies: Dependencies,
    files: Contexts,
    images: Sequence[Image],
    seconds: Sequence[float],
    outcome: Outcome,
) -> None:
    """Records each member under the files that it was given in this very call.

    If its key turns out to have a stored result, that stands, and so the images keep their digests.
    """
    given = ChainMap[Ref, Result]({}, dict(dependencies))
    for group, image, its_seconds in zip(members, images, seconds):
        if (own := _dependencies_of(group, given)) is None:
            return
        key = build_keys.build_key(session, group, own, files, compute=True)
        if isinstance(key, Missing):
            return
        result = _cached(session, group, own, files, key)
        if result is None:
            built = stage_cache.Built(image, cache_miss.args_left(group, {}, own), its_seconds)
            result = stage_cache.recorded(session, group, own, files, key, built)
            result = stage_cache.finished(session, group, own, files, result)
            names = {node.name for node in group.nodes}
            caches = tuple(cache for cache in session.compiler_caches if cache.node in names)
            result = replace(result, compiler_caches=caches)
        outcome.results[group.root.name] = own, result
        hashes = {build_keys.files_hash(session, one, True) for one in (image.id, result.identity)}
        is_the_same = len(hashes) == 1
        ref = Ref("stage", group.root.name)
        given[ref] = result if is_the_same else replace(result, identity=image.id)


def _dependencies_of(group: StageGroup, known: Dependencies) -> Dependencies | None:
    refs = stage_cache.dependencies_of(group)
    return {ref: known[ref] for ref in refs} if all(ref in known for ref in refs) else None


def _look_up(
    session: Session, group: StageGroup, dependencies: Dependencies, files: Contexts
) -> Result | None:
    key = build_keys.build_key(session, group, dependencies, files, compute=True)
    return None if isinstance(key, Missing) else _cached(session, group, dependencies, files, key)


def _cached(
    session: Session, group: StageGroup, dependencies: Dependencies, files: Contexts, key: str
) -> Result | None:
    result = stage_cache.cached(session, group, dependencies, key, False, files)
    return result and stage_cache.finished(session, group, dependencies, files, result)


def _is_from_another_run(session: Session, key: str) -> bool:
    """Whether a run that held the key's lock has built it meanwhile."""
    record = session.store.get("stage", key)
    return bool(record and session.store.blobs.image(record["image"]))


def _seconds_of(
    session: Session, members: Sequence[StageGroup], log: str, total: float
) -> list[float]:
    """The time of each one's own steps, and an equal part of what the call took beside those."""
    by_stage = step_seconds(log_path(session.settings.logs, log))
    own = [sum(by_stage.get(node.stage.name, 0) for node in group.nodes) for group in members]
    return [seconds + max(total - sum(own), 0.01) / len(members) for seconds in own]
