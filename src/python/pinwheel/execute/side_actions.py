"""The actions that work for a stage's own: its wave, its image's frame, and BuildKit's checks."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Callable

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.client import stored_name
from pinwheel.errors import PinwheelError
from pinwheel.execute import (
    assembly,
    cache_miss,
    components,
    dockerfile_checks,
    stage_cache,
    wave_builds,
)
from pinwheel.execute.results import Result
from pinwheel.execute.run_graph import Graph
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.text import capped

# Gives the action of each dependency of a group.
DependenciesOf = Callable[[StageGroup], Mapping[Ref, Action[Result]]]
# A stage that is a hit, or was in the same wave, ends right after those that it reads.
_SECONDS_FOR_A_HIT = 0.05


@dataclass(frozen=True)
class BuildWave(Action[wave_builds.Outcome]):
    """Builds several components in one call of BuildKit, for their own `BuildStage` to take."""

    graph: Graph
    nodes: tuple[str, ...]
    dependencies_of: DependenciesOf = field(compare=False)

    def run(self, scheduler: Scheduler) -> wave_builds.Outcome:
        graph, context, outcome = self.graph, self.graph.project.context, wave_builds.Outcome()
        members = [graph.project.groups.of(node) for node in self.nodes]
        wanted = {
            ref: action
            for group in members
            for ref, action in self.dependencies_of(group).items()
            if not (ref.kind == "stage" and ref.name in self.nodes)
        }
        dependencies = dict(zip(wanted, scheduler.results(wanted.values())))
        if any(dependency.replaced for dependency in dependencies.values()):
            return outcome
        with scheduler.session("Asking the cache") as session:
            missing = wave_builds.find_cached(session, members, context, dependencies, outcome)
        if len(missing) > 1:
            refs = [Ref("stage", group.root.name) for group in missing]
            names = ", ".join(capped([graph.project.label(ref) for ref in refs], 4))
            log = graph.log(refs[-1])
            priority = max(graph.query.priorities.get(ref.name, 0) for ref in refs)
            try:
                with scheduler.job(f"Building {names}", log, priority=priority) as session:
                    wave_builds.build(
                        session, missing, context, dependencies, graph.log_name(refs[-1]), outcome
                    )
            except PinwheelError as error:
                outcome.error = error
        return outcome


@dataclass(frozen=True)
class PrepareImage(Action[None]):
    """Does all else for an image that only links components, while those are being built."""

    graph: Graph
    node: str
    dependencies_of: DependenciesOf = field(compare=False)

    def run(self, scheduler: Scheduler) -> None:
        graph, group = self.graph, self.graph.project.groups.of(self.node)
        layout, cached = assembly.layout_of(group), graph.query.cached
        if layout is None or components.is_plain(group):
            return
        started = {ref: scheduler.start(one) for ref, one in self.dependencies_of(group).items()}
        misses = [started[ref] for ref in layout.links if ref and ref not in cached]
        with scheduler.session(f"Preparing {self.node}") as session:
            if misses:
                stored = (cached[ref] for ref in layout.links if ref and ref in cached)
                cache_miss.prepare_layers(session, group, stored)
            base = {ref: started[ref].result() for ref in stage_cache.dependencies_of(layout.frame)}
            # A component's build may pull the base.
            if any(dependency.place for dependency in base.values()):
                wait(misses, return_when=FIRST_COMPLETED)
            frame = cache_miss.prepare_frame(session, layout, base)
            with suppress(PinwheelError):  # The image's own build will meet it too.
                if frame and (ready := _before_last_miss(layout, started)):
                    assembly.unpack_early(session, group, layout, frame, ready)


def _before_last_miss(
    layout: assembly.Layout, started: Mapping[Ref, Future[Result]]
) -> dict[Ref, Result]:
    """Waits for the links before the last that is being built. Empty if that has ended too."""
    links = [*filter(None, layout.links)]
    while links:
        if not (last := started[links.pop()]).done():
            ready = {ref: started[ref].result() for ref in links}
            return {} if wait([last], _SECONDS_FOR_A_HIT).done else ready
    return {}


@dataclass(frozen=True)
class CheckDockerfile(Action[None]):
    """Runs BuildKit's checks for a node that is wanted, be it cached or not."""

    graph: Graph
    node: str
    dependencies_of: DependenciesOf = field(compare=False)

    def run(self, scheduler: Scheduler) -> None:
        project, check = self.graph.project, dockerfile_checks.Check(self.graph.project, self.node)
        with scheduler.session("Asking the cache") as session:
            if check.has_passed(session):
                return
        made_here = {
            ref: action
            for group in project.groups.closure([self.node])
            for ref, action in self.dependencies_of(group).items()
            if ref.kind == "link" or (ref.kind == "image" and ref.name.startswith("localhost/"))
        }
        results = zip(made_here, scheduler.results(made_here.values()))
        with scheduler.job(f"Checking {project.plan.dockerfile}") as session:
            check.run(
                session, {ref: one.place or stored_name(one.identity) for ref, one in results}
            )
