"""Finds a cache mount that lacks what an earlier RUN left there, so that this RUN can run again.

A stored stage, and a step in BuildKit's cache, outlive the mounts that they filled: a prune takes
those, and neither the shared store nor another builder ever had them. `pnpm fetch`, then
`pnpm install --offline`, needs both.

A mount of an unknown tool is checked before each build, since a step could read it in any way. A
download cache is checked only once a step has failed: most tools just fetch what it lacks.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Optional

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import mount_files
from pinwheel.engine.buildx import StepError
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.execute.cache_mounts import record_name
from pinwheel.execute.mount_listings import Listing
from pinwheel.execute.results import MountFiller, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.stage_groups import StageGroup

Dependencies = Mapping[Ref, Result]
TimesMade = Mapping[str, Optional[float]]  # By a mount's own id. None if the builder lacks it.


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

    @contextmanager
    def kept_from_listing(self, made: TimesMade) -> Iterator[None]:
        with ExitStack() as stack:
            for name in self.group.local_caches:
                stack.enter_context(self._listing(name).put_off(made.get(name)))
            yield

    def note_filled(self, files: Files) -> None:
        """Notes that the group's steps have filled them."""
        group = self.group
        if not group.local_caches:
            return
        built = (ref for ref in group.dependencies if ref.is_built)
        known = {ref: self.dependencies[ref].plan_key for ref in built}
        plan_key = chained_facts(group.nodes, files, known)[Ref("stage", group.root.name)].key
        for name in group.local_caches:
            # Another builder's clock may differ from ours, so the mount's own time is noted.
            at = self._listing(name).after_build() if self.engine.other_name else time.time()
            self.session.store.put("filled", self._key(plan_key, name), {"at": at or 0})

    def require_filled(self, made: TimesMade) -> None:
        """Raises `UnfilledMountError` if they lack what earlier stages put there."""
        if fillers := self._lacking(made):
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
        # In the group itself, an earlier step may have come from BuildKit's cache.
        earlier = names.intersection(set().union(*mounted[:-1]) if error.follows_cached_run else ())
        filled = names.intersection(filler.mount for filler in _behind(self.dependencies))
        # A failure waits for no other build. One that this costs a download cache fetches again,
        # or fails and is checked here.
        made = {
            name: mount_files.time_made(self.engine, self.ids.get(name, name))
            for name in earlier | filled
        }
        fillers = self._lacking(made)
        if fillers or any((made[name] or 0) > started for name in earlier):
            raise self._error(fillers) from None

    def _lacking(self, made: TimesMade) -> set[str]:
        """The stages behind the group that have not run since one of these mounts was made."""
        lacking = set()
        for filler in (filler for filler in _behind(self.dependencies) if filler.mount in made):
            ran = self.session.store.get("filled", self._key(filler.plan_key, filler.mount))
            made_at = made[filler.mount]
            if not (ran and made_at and made_at <= ran["at"]):
                lacking.add(filler.node)
        return lacking

    def _listing(self, name: str) -> Listing:
        return Listing(self.session, self.engine, self.ids.get(name, name))

    def _key(self, plan_key: str, name: str) -> str:
        return digest(plan_key, record_name(self.engine, self.ids.get(name, name)))

    def _error(self, fillers: Collection[str]) -> UnfilledMountError:
        cause = "a cache mount lacks what an earlier step left in it."
        error = UnfilledMountError(cause, "run again.")
        error.fillers, error.cache_ids, error.builder = fillers, self.ids, self.engine.other_name
        return error


def _behind(dependencies: Dependencies) -> set[MountFiller]:
    return {filler for dependency in dependencies.values() for filler in dependency.mount_fillers}
