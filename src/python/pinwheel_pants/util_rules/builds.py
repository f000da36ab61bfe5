"""Building a node: one survey for each Dockerfile, then a process for each miss."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from pants.engine.addresses import Address
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import Target
from pants.util.logging import LogLevel

from pinwheel.builder.log import log_path
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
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
from pinwheel_pants.util_rules.jobs import run_job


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
    run: Run, project: Project, unit: Unit, local: Collection[Ref] = ()
) -> dict[Ref, Result]:
    named, pins, refs = bases.bases_of(unit), inputs.pins_of(unit), stages.needs_of(unit)
    done = await bridge.build(
        BuildRequest(run, project, ref, named.get(ref), pins.get(ref), ref in local) for ref in refs
    )
    return dict(zip(refs, done))


async def report_result(run: Run, subject: str, result: Result) -> None:
    seconds = result.seconds
    event = Event("reused", subject) if seconds is None else Event("built", subject, seconds)
    await bridge.report([Report(run, event)])


@rule
async def survey_project(request: SurveyRequest) -> Survey:
    run, project = request.run, request.project
    units = project.units.closure(project.selected(run.flavors))
    description = f"Looking for what is already built of {project.address}"
    found: Survey
    found = await run_job(run, None, description, LogLevel.DEBUG, survey, units, project.context)
    return found


async def _run_stage(request: BuildRequest, found: Survey, what: str) -> Result:
    run, project, name = request.run, request.project, request.ref.name
    unit, order = project.units.of(name), Order(request.local, found.priorities.get(name, 0))
    missing: tuple[Ref, ...] = ()
    for _ in range(2):
        needs = await build_needs(run, project, unit, missing)
        call = (unit, project.context, needs, order, project.recipe.lock.packages.get(name))
        result = await run_job(run, found, what, LogLevel.INFO, installed.build_and_compare, *call)
        if isinstance(result, Result):
            return result
        # The shared store or the engine lost a need, so get that here and try again.
        missing, order = result.needs, Order(local=True)
    raise BuildError(f"the image of {missing[0].name} was removed during the run.", "run again.")


@rule
async def build_node(request: BuildRequest) -> Built:
    run, project, ref = request.run, request.project, request.ref
    found = await bridge.survey(SurveyRequest(run, project))
    subject = _subject(project, ref)
    log = os.path.relpath(log_path(run.settings.logs, ref.name), run.settings.workspace)
    result = None if request.local else found.present.get(ref)
    if result is None and request.pin:
        what = f"Fetching {subject}"
        result = await run_job(run, found, what, LogLevel.INFO, inputs.fetch_pin, request.pin)
    elif result is None and request.base:
        what, call = f"Getting {subject} (log: {log})", (request.base, request.local)
        result = await run_job(run, found, what, LogLevel.INFO, bases.acquire_base, *call)
    elif result is None:
        result = await _run_stage(request, found, f"Building {subject} (log: {log})")
    assert result
    await report_result(run, subject, result)
    return Built(result)


def _subject(project: Project, ref: Ref) -> str:
    return project.address_of(ref.name).spec if ref.kind == "stage" else f"{ref.kind} {ref.name}"


def rules() -> Iterable[Rule]:
    return collect_rules()
