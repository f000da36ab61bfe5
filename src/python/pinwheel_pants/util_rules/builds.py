"""Building a node: one survey for each Dockerfile, then a process for each miss."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import replace

from pants.engine.addresses import Address
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import Target
from pants.util.logging import LogLevel

from pinwheel.builder.engine import Engine
from pinwheel.builder.log import log_path
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.graph.units import Unit
from pinwheel.release import bases, inputs, installed, preflight, stages
from pinwheel.release.building import Order
from pinwheel.release.results import Result
from pinwheel.release.summary import Event
from pinwheel.release.survey import Survey, survey
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import BuildRequest, Built, Project, Report, Run, SurveyRequest
from pinwheel_pants.util_rules import projects, supplies
from pinwheel_pants.util_rules.jobs import has_job_environment, run_here, run_job

_QUICK_SECONDS = 0.25
# The engine of each survey that was quick the last time. It only decides where the next one runs.
_QUICK_SURVEYS: dict[object, Engine] = {}


async def left_out(run: Run, address: Address, target: Target) -> bool:
    """Whether `target`, on which `address` rests, is of no selected flavor. Reports it if so."""
    if isinstance(target, types.DockerfileStage):
        project = await projects.project_of(target.address)
        flavors = project.flavors[target.address.generated_name or ""]
    else:
        flavors = {target[types.FlavorField].value or ""} - {""}
    if not flavors or flavors & run.flavors:
        return False
    event = Event("left out", address.spec, flavor=" ".join(sorted(flavors)))
    await bridge.report([Report(run, event)])
    return True


def check_stage(project: Project, name: str) -> None:
    dockerfile = project.recipe.dockerfile
    labels = [stage.label for stage in dockerfile.stages]
    preflight.check(project.plan.closure([name]), dockerfile.path, labels)


async def check(target: Target) -> None:
    address = await projects.stage_of(target)
    check_stage(await projects.project_of(address), address.generated_name or "")


async def build_stage(
    run: Run, project: Project, name: str, local: bool = False
) -> tuple[Result, Survey]:
    check_stage(project, name)
    project = await supplies.supplied(run, project)
    results = await bridge.build([BuildRequest(run, project, Ref("stage", name), local=local)])
    return results[0], await bridge.survey(SurveyRequest(run, project))


async def build_image(
    run: Run, target: Target, local: bool = False, project: Project | None = None
) -> tuple[Result, Survey]:
    """The image of a stage, or of the stage that an image or a wheel names."""
    address = await projects.stage_of(target)
    project = project or await projects.project_of(address)
    return await build_stage(run, project, address.generated_name or "", local)


async def local_image(run: Run, target: Target) -> tuple[Result, Survey]:
    image, found = await build_image(run, target)
    return await build_image(run, target, local=True) if image.place else (image, found)


async def build_needs(
    run: Run, project: Project, unit: Unit, local: Collection[Ref] = (), unshared: bool = False
) -> dict[Ref, Result]:
    named, pins = bases.bases_of(unit), inputs.pins_of(unit)
    requests = {
        ref: BuildRequest(run, project, ref, named.get(ref), pins.get(ref), ref in local)
        for ref in stages.needs_of(unit)
    }
    for ref in (ref for ref in requests if ref.kind == "stage" and ref not in local):
        requests[ref] = replace(requests[ref], unshared=unshared)
    return dict(zip(requests, await bridge.build(requests.values())))


async def _but_for_its_push(request: BuildRequest, found: Survey) -> Result:
    """Each need is pushed as soon as it is built, while its dependents build."""
    is_pushed = found.settings.shared_is_writable and request.ref not in found.present
    needs = request.project.units.of(request.ref.name).needs if is_pushed else {}
    pushes = (replace(request, ref=ref) for ref in needs if ref.kind == "stage")
    return (await bridge.build([replace(request, unshared=True), *pushes]))[0]


async def unshared_image(
    run: Run, target: Target, project: Project | None = None
) -> tuple[Result, Survey, BuildRequest]:
    """As `build_image`, but its push is left to the request, which the caller must await."""
    address = await projects.stage_of(target)
    project, name = project or await projects.project_of(address), address.generated_name or ""
    check_stage(project, name)
    request = BuildRequest(run, await supplies.supplied(run, project), Ref("stage", name))
    found = await bridge.survey(SurveyRequest(run, request.project))
    return await _but_for_its_push(request, found), found, request


async def report_result(run: Run, subject: str, result: Result) -> None:
    seconds = result.seconds
    event = Event("reused", subject) if seconds is None else Event("built", subject, seconds)
    await bridge.report([Report(run, event)])


@rule
async def survey_project(request: SurveyRequest) -> Survey:
    run, project = request.run, request.project
    roots = project.selected(run.flavors)
    call = (survey, project.units.closure(roots), project.context, roots)
    key = (project.address, run.settings.engine, run.settings.cache, run.settings.shared)
    last = _QUICK_SURVEYS.pop(key, None)
    found: Survey
    # Starting a process would take longer than the survey. No engine is started from here.
    if last and last.is_listening() and has_job_environment(run):
        found = await run_here(run, *call)
    else:
        description = f"Looking for what is already built of {project.address}"
        found = await run_job(run, None, description, LogLevel.DEBUG, *call)
    if found.seconds < _QUICK_SECONDS:
        _QUICK_SURVEYS[key] = found.engine
    return found


async def _run_stage(request: BuildRequest, found: Survey, what: str) -> Result:
    run, project, name = request.run, request.project, request.ref.name
    unit, priority = project.units.of(name), found.priorities.get(name, 0)
    log = _log_name(request)
    order = Order(request.local, priority, defers_sharing=request.unshared, log=log)
    missing: tuple[Ref, ...] = ()
    for _ in range(2):
        needs = await build_needs(run, project, unit, missing, request.unshared)
        call = (unit, project.context, needs, order, project.recipe.lock.packages.get(name))
        job = installed.build_and_compare
        try:
            result = await run_job(run, found, what, LogLevel.INFO, job, *call)
        except PinwheelError:
            await build_needs(run, project, unit)  # The failure must not cancel their pushes.
            raise
        if isinstance(result, Result):
            return result
        # The shared store or the engine lost a need, so get that here and try again.
        missing, order = result.needs, Order(local=True, log=log)
    raise BuildError(f"the image of {missing[0].name} was removed during the run.", "run again.")


@rule
async def build_node(request: BuildRequest) -> Built:
    run, project, ref = request.run, request.project, request.ref
    found = await bridge.survey(SurveyRequest(run, project))
    subject = _subject(project, ref)
    log = os.path.relpath(log_path(run.settings.logs, _log_name(request)), run.settings.workspace)
    result = None if request.local else found.present.get(ref)
    if result is None and request.pin:
        what = f"Fetching {subject}"
        result = await run_job(run, found, what, LogLevel.INFO, inputs.fetch_pin, request.pin)
    elif result is None and request.base:
        what, call = f"Getting {subject} (log: {log})", (request.base, request.local)
        result = await run_job(run, found, what, LogLevel.INFO, bases.acquire_base, *call)
    elif result is None and not (request.local or request.unshared):
        result = await _but_for_its_push(request, found)
        if found.settings.shared_is_writable:
            what = f"Sharing {subject}"
            await run_job(run, found, what, LogLevel.DEBUG, stages.share_result, result)
    elif result is None:
        result = await _run_stage(request, found, f"Building {subject} (log: {log})")
    assert result
    await report_result(run, subject, result)
    return Built(result)


def _log_name(request: BuildRequest) -> str:
    name = request.ref.name
    is_common = request.ref.kind == "stage" and name in request.run.common_names
    return request.project.address_of(name).spec.lstrip("/:") if is_common else name


def _subject(project: Project, ref: Ref) -> str:
    return project.address_of(ref.name).spec if ref.kind == "stage" else f"{ref.kind} {ref.name}"


def rules() -> Iterable[Rule]:
    return collect_rules()
