"""The order of a build: ask the cache, get the needs, build, try again if a need was lost, share.

Nothing here runs anything. Each function is a generator that yields a `Job`, the `Request`s for
the nodes that it needs, or steps to take `Elsewhere`, and is sent the answer. A driver does the
rest: the `ThreadDriver` for the command, and a rule for Pants. It answers equal requests once.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Generic, TypeVar, Union

from pinwheel.builds import (
    bases,
    compiler_caches,
    costs,
    installed,
    locked_stages,
    pin_trees,
    stages,
)
from pinwheel.builds.building import BuildOptions
from pinwheel.builds.cache_query import CacheQuery
from pinwheel.builds.results import Result, as_base
from pinwheel.builds.session import Session
from pinwheel.builds.summary import Event
from pinwheel.dockerfile.platforms import main_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.log import log_path
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.graph.nodes import Pin
from pinwheel.graph.units import Unit
from pinwheel.project.project import Planned

_T = TypeVar("_T")


@dataclass(frozen=True)
class Request:
    """For a node's `Result`."""

    ref: Ref
    base: bases.Base | None = None
    pin: Pin | None = field(default=None, compare=False)
    local: bool = False  # The image must be in this machine's engine.
    unshared: bool = False  # The answer does not wait for the push to the shared store.
    # Stages behind it that have come out anew, so that the cache query's answer no longer holds.
    replaced: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Job:
    """A call of the library that takes a slot."""

    description: str
    function: Callable[..., object]  # It is given a `Session`, then `args`.
    args: tuple[object, ...]
    log: Path | None = None
    is_shown: bool = True  # Whether a person is told that it runs.
    is_quick: bool = False  # Only small calls of the engine, which need no process of their own.
    outlasts_failure: bool = False  # It saves finished work, so it runs even if the build fails.


@dataclass(frozen=True)
class Elsewhere:
    """Steps that belong to the project behind a link."""

    link: Ref
    steps: Callable[[Any, str], Steps[object]]  # It is given that project and the node.


@dataclass(frozen=True)
class Done(Generic[_T]):
    value: _T


Step = Union[Job, Elsewhere, Sequence[Request]]
Steps = Generator[Step, Any, _T]


def advance(steps: Steps[_T], answer: object) -> Step | Done[_T]:
    """Gives a generator the answer to its last step, which may be the error that it ended in."""
    try:
        return steps.throw(answer) if isinstance(answer, PinwheelError) else steps.send(answer)
    except StopIteration as end:
        return Done(end.value)


def stage_result(name: str, local: bool = False) -> Steps[Result]:
    result: Result
    (result,) = yield [Request(Ref("stage", name), local=local)]
    return result


def local_result(name: str) -> Steps[Result]:
    """Built wherever is best, and then brought to this engine."""
    result = yield from stage_result(name)
    return (yield from stage_result(name, local=True)) if result.place else result


def needs(
    unit: Unit,
    local: Collection[Ref] = (),
    unshared: bool = False,
    replaced: Mapping[Ref, frozenset[str]] | None = None,
) -> Steps[dict[Ref, Result]]:
    named, pins, refs = bases.bases_of(unit), pin_trees.pins_of(unit), stages.needs_of(unit)
    results = yield [
        Request(
            ref,
            named.get(ref),
            pins.get(ref),
            local=ref in local,
            unshared=unshared and ref.is_built and ref not in local,
            replaced=(replaced or {}).get(ref, frozenset()),
        )
        for ref in refs
    ]
    return dict(zip(refs, results))


def removed(name: str) -> BuildError:
    return BuildError(f"the image of {name} was removed during the run.", "run again.")


def _passed_on(request: Request, node: str) -> Steps[Result]:
    result: Result
    (result,) = yield [replace(request, ref=Ref("stage", node))]
    return result


def _all_platforms(platforms: Mapping[str, str], local: bool) -> Steps[Result]:
    """An index is only made in a registry, so its result is that of its main platform."""
    main = platforms[main_platform(platforms)]
    nodes = dict.fromkeys((main, *platforms.values()))
    result: Result
    result, *_ = yield [Request(Ref("stage", n), local=local and n == main) for n in nodes]
    return replace(result, seconds=None)


def _share(session: Session, result: Result, has_packages: bool, time_key: str) -> None:
    (installed.share_with_packages if has_packages else stages.share_result)(session, result)
    costs.share(session, time_key)


@dataclass(frozen=True)
class Scheduler:
    """For one Dockerfile in one run."""

    project: Planned
    query: CacheQuery
    common_names: Collection[str] = ()  # Of nodes that other Dockerfiles have too.

    def node(self, request: Request) -> Steps[Result]:
        ref, label = request.ref, self.project.label(request.ref)
        if ref.kind == "link":
            return as_base((yield Elsewhere(ref, lambda _, node: _passed_on(request, node))))
        if ref.kind == "stage" and (platforms := self.project.plan.nodes[ref.name].platforms):
            return (yield from _all_platforms(platforms, request.local))
        result = None if request.replaced else self.query.cached.get(ref)
        if result and request.local:
            # Building would ask for every need first, and so fetch each pin.
            is_shared = ref.kind == "stage" and result.place
            pull = Job(f"Pulling {label}", stages.pull_result, (result,))
            result = (yield pull) if is_shared else None
        if result:
            return result
        if request.pin:
            result = yield Job(f"Fetching {label}", pin_trees.fetch_pin, (request.pin,))
        elif request.base:
            given = (request.base, request.local)
            result = yield Job(f"Getting {label}", bases.acquire_base, given, self._log(ref))
        elif request.local or request.unshared:
            result = yield from self._build_stage(request)
            if not request.unshared:
                result = yield from self._with_caches_saved(ref, result)
        else:
            result = yield from self.build_without_sharing(request)
            if self.query.settings.shared_is_writable:
                unit, what = self.project.units.of(ref.name), f"Sharing {label}"
                has_packages = unit.is_open or not unit.root.files_only
                args = (result, has_packages, costs.time_key(unit))
                yield Job(what, _share, args, is_shown=False, outlasts_failure=True)
            result = yield from self._with_caches_saved(ref, result)
        assert result
        is_new = result.seconds is not None and not result.ended
        return replace(result, ended=time.time()) if is_new else result

    def events(self, ref: Ref, result: Result) -> list[Event]:
        """A link and an index have none, since they only stand for other nodes."""
        is_index = ref.kind == "stage" and self.project.plan.nodes[ref.name].platforms
        return [] if is_index or ref.kind == "link" else [self.event(ref, result)]

    def event(self, ref: Ref, result: Result) -> Event:
        event = Event.of(self.project.label(ref), result.seconds)
        if event.kind != "built":
            return event
        waited_for = stages.needs_of(self.project.units.of(ref.name)) if ref.kind == "stage" else []
        return replace(event, ended=result.ended, needs=tuple(map(self.project.label, waited_for)))

    def _with_caches_saved(self, ref: Ref, result: Result) -> Steps[Result]:
        if result.compiler_caches:
            what, args = (
                f"Saving the compiler cache of {self.project.label(ref)}",
                (result.compiler_caches,),
            )
            yield Job(what, compiler_caches.save, args, is_shown=False, outlasts_failure=True)
        return replace(result, compiler_caches=())

    def build_without_sharing(self, request: Request) -> Steps[Result]:
        """Its needs are pushed meanwhile, each as soon as it is built. Its own push is left."""
        pushes = []
        has_more = self.query.settings.shared_is_writable or self.project.recipe.compiler_caches
        if has_more and request.ref not in self.query.cached:
            unit = self.project.units.of(request.ref.name)
            pushes = [Request(ref) for ref in unit.needs if ref.is_built]
        result: Result
        result, *_ = yield [replace(request, unshared=True), *pushes]
        return result

    def _build_stage(self, request: Request) -> Steps[Result]:
        ref, project = request.ref, self.project
        unit, log = project.units.of(ref.name), self._log_name(ref)
        priority = self.query.priorities.get(ref.name, 0)
        options = BuildOptions(request.local, priority, defers_sharing=request.unshared, log=log)
        what, locked = f"Building {project.label(ref)}", project.recipe.lock.packages.get(ref.name)
        lost: tuple[Ref, ...] = ()
        for _ in range(2):
            results = yield from self._needs_that_agree(unit, lost, request)
            args = (unit, project.context, results, options, locked)
            try:
                answer = yield Job(what, locked_stages.build_stage, args, self._log(ref))
            except PinwheelError:
                yield from needs(unit)  # The failure must not cancel the pushes of its needs.
                raise
            if isinstance(answer, Result):
                return replace(answer, replaced=self._replaced_in(ref, answer, results))
            # The shared store or the engine lost a need, so get that here and try again.
            lost, options = answer.needs, BuildOptions(local=True, log=log)
        raise removed(lost[0].name)

    def _needs_that_agree(
        self, unit: Unit, lost: Collection[Ref], request: Request
    ) -> Steps[dict[Ref, Result]]:
        """Its needs, all made from the same run of each stage.

        A stage that was pruned is built again for one need, and may then differ. Another need,
        which the cache query found under the stage's old result, must then be looked up anew.
        """
        replaced = request.replaced - {unit.root.name}
        while True:
            stale = {ref: self._behind(ref, replaced) for ref in unit.needs}
            results = yield from needs(unit, lost, request.unshared, stale)
            found = replaced.union(*(result.replaced for result in results.values()))
            if found == replaced:
                return results
            replaced = found

    def _behind(self, ref: Ref, stages: frozenset[str]) -> frozenset[str]:
        """Those of the stages that it is, or is made from."""
        nodes = self.project.plan.closure([ref.name]) if stages and ref.kind == "stage" else ()
        return stages.intersection(node.name for node in nodes)

    def _replaced_in(
        self, ref: Ref, result: Result, its_needs: Mapping[Ref, Result]
    ) -> frozenset[str]:
        assumed = self.query.assumed.get(ref.name, result.identity)
        own = frozenset([ref.name] if assumed != result.identity else [])
        return own.union(*(need.replaced for need in its_needs.values()))

    def _log_name(self, ref: Ref) -> str:
        is_common = ref.kind == "stage" and ref.name in self.common_names
        return self.project.label(ref).lstrip("/:") if is_common else ref.name

    def _log(self, ref: Ref) -> Path:
        return log_path(self.query.settings.logs, self._log_name(ref))
