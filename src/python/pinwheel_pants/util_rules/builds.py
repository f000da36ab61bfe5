"""Building a node: one survey for each Dockerfile, then a process for each miss."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from pants.engine.addresses import Address
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import Target
from pants.util.logging import LogLevel

from pinwheel.builder.log import log_path
from pinwheel.dockerfile.stage import Ref
from pinwheel.release import inputs, preflight, stages
from pinwheel.release.results import Result
from pinwheel.release.summary import Event
from pinwheel.release.survey import Survey, survey
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import BuildRequest, Built, Project, Report, Run, SurveyRequest
from pinwheel_pants.util_rules import projects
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


async def build_image(run: Run, target: Target) -> tuple[Result, Survey]:
    """The image of a stage, or of the stage that an image or a wheel names."""
    address = await projects.stage_of(target)
    project = await projects.project_of(address)
    name, dockerfile = address.generated_name or "", project.recipe.dockerfile
    labels = [stage.label for stage in dockerfile.stages]
    preflight.check(project.plan.closure([name]), dockerfile.path, labels)
    results = await bridge.build([BuildRequest(run, project, Ref("stage", name))])
    return results[0], await bridge.survey(SurveyRequest(run, project))


async def report_result(run: Run, subject: str, result: Result) -> None:
    seconds = result.seconds
    event = Event("reused", subject) if seconds is None else Event("built", subject, seconds)
    await bridge.report([Report(run, event)])


@rule
async def survey_project(request: SurveyRequest) -> Survey:
    run, project = request.run, request.project
    roots = [root.node for root in project.plan.roots]
    selected = [
        name for name in roots if not project.flavors[name] or project.flavors[name] & run.flavors
    ]
    units = project.units.closure(selected)
    description = f"Looking for what is already built of {project.address}"
    found: Survey
    found, _ = await run_job(run, None, description, LogLevel.DEBUG, survey, units, project.context)
    return found


@rule
async def build_node(request: BuildRequest) -> Built:
    run, project, ref = request.run, request.project, request.ref
    found = await bridge.survey(SurveyRequest(run, project))
    subject = _subject(project, ref)
    result = found.present.get(ref)
    if result is None:
        log = os.path.relpath(log_path(run.settings.logs, ref.name), run.settings.workspace)
        call: tuple[Any, ...]
        if request.pin:
            what, call = f"Fetching {subject}", (inputs.fetch_pin, request.pin)
        elif request.base:
            what, call = f"Getting {subject} (log: {log})", (inputs.acquire_base, request.base)
        else:
            unit = project.units.of(ref.name)
            bases, pins, refs = inputs.bases_of(unit), inputs.pins_of(unit), stages.needs_of(unit)
            done = await bridge.build(
                BuildRequest(run, project, need, bases.get(need), pins.get(need)) for need in refs
            )
            what = f"Building {subject} (log: {log})"
            call = (stages.build_stage, unit, project.context, dict(zip(refs, done)))
        result, _ = await run_job(run, found.engine, what, LogLevel.INFO, *call)
        assert result
    await report_result(run, subject, result)
    return Built(result)


def _subject(project: Project, ref: Ref) -> str:
    return project.address_of(ref.name).spec if ref.kind == "stage" else f"{ref.kind} {ref.name}"


def rules() -> Iterable[Rule]:
    return collect_rules()
