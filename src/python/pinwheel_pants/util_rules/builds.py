"""Drives the library's scheduler: a request becomes a rule's, and a job becomes a process."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from pants.engine.addresses import Address
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import Target
from pants.util.logging import LogLevel

from pinwheel.builds import scheduler
from pinwheel.builds.cache_query import CacheQuery, linked_results, query_cache
from pinwheel.builds.results import Result
from pinwheel.builds.scheduler import Done, Elsewhere, Job, Request, Scheduler, Steps
from pinwheel.builds.session import Session
from pinwheel.builds.summary import Event
from pinwheel.engine.client import Engine
from pinwheel.errors import PinwheelError
from pinwheel.project import links
from pinwheel.project.flavors import Cell
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import BuildRequest, Built, CacheQueryRequest, Project, Run
from pinwheel_pants.util_rules import made_inputs, projects, summary
from pinwheel_pants.util_rules.jobs import has_job_environment, run_here, run_job, run_plain_job

_QUICK_SECONDS = 0.25
# The engine of each cache query that was quick last time. It only decides where the next one runs.
_QUICK_QUERIES: dict[object, Engine] = {}


async def _job(run: Run, found: CacheQuery, job: Job) -> object:
    if job.is_quick and found.engine.answers_directly:
        return job.function(Session(found.settings, found.engine), *job.args)
    log = f" (log: {os.path.relpath(job.log, run.settings.workspace)})" if job.log else ""
    level = LogLevel.INFO if job.is_shown else LogLevel.DEBUG
    return await run_job(run, found, job.description + log, level, job.function, *job.args)


async def _requests(
    run: Run, project: Project, found: CacheQuery, requests: Sequence[Request]
) -> list[Result]:
    """A hit is answered here, since pantsd would keep a rule's request for as long as it lives."""
    hits = {
        one: found.cached[one.ref]
        for one in requests
        if one.ref in found.cached and not (one.local or one.replaced)
    }
    summary.report(run, *(Event("reused", project.label(one.ref)) for one in hits))
    misses = [one for one in requests if one not in hits]
    built = (
        await bridge.build(BuildRequest(run, project, **vars(one)) for one in misses)
        if misses
        else ()
    )
    results = {**hits, **dict(zip(misses, built))}
    return [results[one] for one in requests]


async def drive(run: Run, project: Project, steps: Steps[Any]) -> Any:
    stack = [(project, await bridge.query_cache(CacheQueryRequest(run, project)), steps)]
    answer: object = None
    while stack:
        project, found, steps = stack[-1]
        step = None
        try:
            step = scheduler.advance(steps, answer)
            if isinstance(step, Done):
                answer = step.value
                stack.pop()
            elif isinstance(step, Job):
                answer = await _job(run, found, step)
            elif isinstance(step, Elsewhere):
                other, node = project.follow(step.link)
                other = await made_inputs.with_inputs(run, other)
                query = await bridge.query_cache(CacheQueryRequest(run, other))
                stack.append((other, query, step.steps(other, node)))
                answer = None
            else:
                answer = await _requests(run, project, found, step)
        except PinwheelError as error:
            answer = error
            if step is None:  # These steps have ended in it, so it goes to those that wait.
                stack.pop()
                if not stack:
                    raise
    return answer


async def left_out(run: Run, address: Address, target: Target) -> bool:
    """Whether `target`, on which `address` rests, is of no selected flavor and architecture.

    Reports it if so.
    """
    if isinstance(target, types.DockerfileStage):
        project = await projects.project_of(target.address)
        cells = project.cells[target.address.generated_name or ""]
    else:
        flavor, arch = target[types.FlavorField].value, target.get(types.ArchField).value
        cells = {Cell(flavor, arch or "")} if flavor else set()
    of_selected_flavors = {cell for cell in cells if cell.flavor in run.flavors}
    if not cells or of_selected_flavors - run.other_cells:
        return False
    names = {"/".join(filter(None, cell)) for cell in of_selected_flavors}
    names = names or {cell.flavor for cell in cells}
    summary.report(run, Event("left out", address.spec, flavor=" ".join(sorted(names))))
    return True


async def checked_node(target: Target, project: Project | None = None) -> tuple[Project, str]:
    """The node of a stage, or of the stage that an image or a wheel names."""
    address = await projects.stage_of(target)
    project, node = project or await projects.project_of(address), address.generated_name or ""
    project.check([node])
    return project, node


async def ready_node(
    run: Run, target: Target, project: Project | None = None
) -> tuple[Project, str]:
    """As `checked_node`, once the project's `inputs` are made."""
    project, node = await checked_node(target, project)
    for bake in filter(None, (one.recipe.bake for one in project.with_linked([node]))):
        summary.report(run, *(Event("warning", text) for text in bake.warnings))
    return await made_inputs.with_inputs(run, project), node


async def build_image(
    run: Run, target: Target, local: bool = False, project: Project | None = None
) -> tuple[Result, CacheQuery]:
    project, node = await ready_node(run, target, project)
    image = await drive(run, project, scheduler.stage_result(node, local))
    return image, await bridge.query_cache(CacheQueryRequest(run, project))


async def local_image(run: Run, target: Target) -> tuple[Result, CacheQuery]:
    project, node = await ready_node(run, target)
    image = await drive(run, project, scheduler.local_result(node))
    return image, await bridge.query_cache(CacheQueryRequest(run, project))


async def report_result(run: Run, subject: str, result: Result) -> None:
    summary.report(run, Event.of(subject, result.seconds))


@rule
async def query_project(request: CacheQueryRequest) -> CacheQuery:
    run, project = request.run, request.project
    roots = project.selected(run.flavors)
    units = project.units.closure(roots)
    queries = {}
    for other in links.upstream(project):
        made = await made_inputs.with_inputs(run, other)
        queries[other.name] = await bridge.query_cache(CacheQueryRequest(run, made))
    args = (units, project.context, roots, linked_results(project, queries))
    key = (project.address, run.settings.engine, run.settings.cache, run.settings.shared)
    last = _QUICK_QUERIES.pop(key, None)
    found: CacheQuery
    # Starting a process would take longer than the query. No engine is started from here.
    if last and last.is_listening() and has_job_environment(run):
        found = await run_here(run, query_cache, *args)
    else:
        found = await run_plain_job(run, "", query_cache, *args)
    if found.seconds < _QUICK_SECONDS:
        _QUICK_QUERIES[key] = found.engine
    return found


@rule
async def build_node(request: BuildRequest) -> Built:
    run, project = request.run, request.project
    found = await bridge.query_cache(CacheQueryRequest(run, project))
    own = Request(
        request.ref, request.base, request.pin, request.local, request.unshared, request.replaced
    )
    order = Scheduler(project, found, run.common_names)
    result = await drive(run, project, order.node(own))
    summary.report(run, *order.events(request.ref, result))
    return Built(result)


def rules() -> Iterable[Rule]:
    return collect_rules()
