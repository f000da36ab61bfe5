"""Finds a cache mount that lacks what an earlier RUN left there, so that this RUN can run again.

A stored stage, and a step in BuildKit's cache, outlive the mounts that they filled: a prune takes
those, and neither the shared store nor another builder ever had them. `pnpm fetch`, then
`pnpm install --offline`, needs both.

A mount of an unknown tool is checked before each build, since a step could read it in any way. A
download cache is checked only once a step has failed: most tools just fetch what it lacks.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import mount_files
from pinwheel.engine.buildx import StepError
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.execute.cache_mounts import record_name
from pinwheel.execute.results import MountFiller, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.stage_groups import StageGroup

Dependencies = Mapping[Ref, Result]


class UnfilledMountError(BuildError):
    """A signal that stored stages must run again with these mount ids, and then the group."""

    fillers: Collection[str] = ()
    cache_ids: Mapping[str, str] = {}
    builder = ""  # The one that has the mounts, unless that is this machine's engine.


def fillers_of(
    group: StageGroup, dependencies: Dependencies, plan_key: str
) -> frozenset[MountFiller]:
    """A result's `mount_fillers`: the group and the stages behind it, with each of their mounts."""
    own = {MountFiller(group.root.name, plan_key, name) for name in group.local_caches}
    return frozenset(own | _behind(dependencies))


@dataclass(frozen=True)
class Mounts:
    """The cache mounts of one build of a group, on the builder that runs it."""

    session: Session
    engine: Engine
    group: StageGroup
    dependencies: Dependencies
    ids: Mapping[str, str]  # For BuildKit, where they differ from the mounts' own.

    def note_filled(self, files: Files) -> None:
        """Notes that the group's steps have filled them."""
        group = self.group
        if not group.local_caches:
            return
        built = (ref for ref in group.dependencies if ref.is_built)
        known = {ref: self.dependencies[ref].plan_key for ref in built}
        plan_key = chained_facts(group.nodes, files, known)[Ref("stage", group.root.name)].key
        is_other = bool(self.engine.other_name)
        made = mount_files.times_made(self.engine) if is_other else {}
        for name in group.local_caches:
            # Another builder's clock may differ from ours, so the mount's own time is noted.
            at = max(self._times_of(name, made), default=0) if is_other else time.time()
            self.session.store.put("filled", self._key(plan_key, name), {"at": at})

    def require_filled(self) -> None:
        """Raises `UnfilledMountError` if they lack what earlier stages put there."""
        if fillers := self._lacking(self.group.timed_caches):
            raise self._error(fillers)

    def check_failure(self, error: StepError, started: float) -> None:
        """Raises if the failed step has a download cache that lacks what an earlier RUN left."""
        group = self.group
        runs = [(node, step) for node in group.nodes for step in node.stage.steps if step.command]
        places = [(node.name, step.line) for node, step in runs]
        if (error.node, error.line) not in places:
            return
        mounted = [
            {mount.id for mount in node.stage.cache_mounts if mount.flag in step.text}
            for node, step in runs[: places.index((error.node, error.line)) + 1]
        ]
        names = mounted[-1].intersection(group.local_caches).difference(group.timed_caches)
        fillers = self._lacking(names)
        # In the group itself, an earlier step may have come from BuildKit's cache.
        earlier = names.intersection(set().union(*mounted[:-1])) if error.follows_cached_run else ()
        made = mount_files.times_made(self.engine) if earlier else {}
        if fillers or any(made.get(self.ids.get(name, name), 0) > started for name in earlier):
            raise self._error(fillers) from None

    def _lacking(self, names: Collection[str]) -> set[str]:
        """The stages behind the group that have not run since one of these mounts was made."""
        fillers = [filler for filler in _behind(self.dependencies) if filler.mount in names]
        made = mount_files.times_made(self.engine) if fillers else {}
        lacking = set()
        for filler in fillers:
            ran = self.session.store.get("filled", self._key(filler.plan_key, filler.mount))
            if not (ran and any(at <= ran["at"] for at in self._times_of(filler.mount, made))):
                lacking.add(filler.node)
        return lacking

    def _times_of(self, name: str, made: Mapping[str, float]) -> list[float]:
        """An id with a variable stands for any that starts as it does."""
        start, has_variable, _ = self.ids.get(name, name).partition("$")
        return [
            at
            for one, at in made.items()
            if one == start or (has_variable and one.startswith(start))
        ]

    def _key(self, plan_key: str, name: str) -> str:
        return digest(plan_key, record_name(self.engine, self.ids.get(name, name)))

    def _error(self, fillers: Collection[str]) -> UnfilledMountError:
        cause = "a cache mount lacks what an earlier step left in it."
        error = UnfilledMountError(cause, "run again.")
        error.fillers, error.cache_ids, error.builder = fillers, self.ids, self.engine.other_name
        return error


def _behind(dependencies: Dependencies) -> set[MountFiller]:
    return {filler for dependency in dependencies.values() for filler in dependency.mount_fillers}
