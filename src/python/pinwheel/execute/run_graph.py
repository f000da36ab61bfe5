"""What a run knows of one Dockerfile before it builds, which all its actions share."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.log import log_path
from pinwheel.execute import (
    lock_policy,
    stage_cache,
    wave_builds,
)
from pinwheel.execute.cache_query import CacheQuery, query_cache
from pinwheel.execute.results import Result, as_base
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.execute.summary import Event
from pinwheel.workspace import image_dependencies
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.project import Project


@dataclass(frozen=True, eq=False)
class Graph:
    """One Dockerfile's part of the graph, with what the cache had of it when the run began."""

    project: Project
    query: CacheQuery
    waves: wave_builds.Planner
    # Those that consumers have. The record of one is replaced if the run wants its whole stage too.
    partial_results: dict[Ref, Result]

    def reported(self, scheduler: Scheduler, ref: Ref, result: Result) -> Result:
        """Gives the result back, once it has its line in the run's summary."""
        event = Event.of(self.project.label(ref), result.seconds)
        if event.kind == "built":
            waited_for = (
                stage_cache.dependencies_of(self.project.groups.of(ref.name))
                if ref.is_built
                else []
            )
            event = replace(
                event, ended=time.time(), dependencies=(*map(self.project.label, waited_for),)
            )
        else:
            event = replace(event, image=result.identity)
        scheduler.events.append(event)
        return result

    def log_name(self, ref: Ref) -> str:
        """Two Dockerfiles can have a node of one name."""
        is_common = ref.kind == "stage" and ref.name in self.query.settings.common_names
        return self.project.label(ref).lstrip("/:") if is_common else ref.name

    def log(self, ref: Ref) -> Path:
        return log_path(self.query.settings.logs, self.log_name(ref))


@dataclass(frozen=True, eq=False)
class QueryCache(Action[Graph]):
    """Looks for all that is already built of one Dockerfile, once in a run.

    The first to ask says which `roots` are wanted. By default, those of the selected flavors.
    """

    project: Project
    roots: Sequence[str] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QueryCache) and self.project.plan is other.project.plan

    def __hash__(self) -> int:
        return id(self.project.plan)

    def run(self, scheduler: Scheduler) -> Graph:
        project = self.project
        roots = (
            project.selected(scheduler.settings.selected_flavors)
            if self.roots is None
            else self.roots
        )
        groups, linked = project.groups.closure(list(roots)), dict[Ref, Result]()
        if not scheduler.settings.is_locking:
            lock_policy.require_listed(project, groups)
        upstream = {other.name for other in image_dependencies.upstream(project)}
        for link in {ref for group in groups for ref in group.dependencies if ref.kind == "link"}:
            other, node = project.follow(link)
            if other.name in upstream:
                on_record = scheduler.result(QueryCache(other)).query.on_record
                if (result := on_record.get(Ref("stage", node))) and not result.is_partial:
                    linked[link] = as_base(result)
        with scheduler.session("Asking the cache") as session:
            query = query_cache(session, groups, project.context, roots, linked)
        scheduler.settings, scheduler.engine = query.settings, query.engine
        partial = {ref: result for ref, result in query.on_record.items() if result.is_partial}
        return Graph(project, query, wave_builds.Planner(project, query), partial)


def query_all(scheduler: Scheduler, wanted: Mapping[Project, Sequence[str]]) -> None:
    """Asks the cache for just these nodes, and for those that they link to."""
    for project, roots in wanted.items():
        project.check(roots)
    joined = Joined(wanted)
    for name in joined.order:
        scheduler.result(QueryCache(joined.projects[name], joined.ends[name]))
