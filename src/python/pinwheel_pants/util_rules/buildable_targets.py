"""From a target to its image, which the run's scheduler builds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from pants.engine.addresses import Address
from pants.engine.target import Target

from pinwheel.commands import package, store
from pinwheel.execute.calls import call, job
from pinwheel.execute.results import Result
from pinwheel.execute.summary import Event
from pinwheel.workspace import targets as library
from pinwheel.workspace.flavors import Cell
from pinwheel.workspace.project import Project
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, Run
from pinwheel_pants.util_rules import handover, made_inputs, projects, summary

_T = TypeVar("_T", bound=library.Target)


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
    of_selected_flavors = {cell for cell in cells if cell.flavor in run.settings.selected_flavors}
    if not cells or of_selected_flavors - run.other_cells:
        return False
    names = {"/".join(filter(None, cell)) for cell in of_selected_flavors}
    names = names or {cell.flavor for cell in cells}
    summary.report(run, Event("left out", address.spec, flavor=" ".join(sorted(names))))
    return True


async def checked_node(target: Target) -> tuple[PantsProject, str]:
    """The node of a stage, or of the stage that an image or a wheel names."""
    address = await projects.stage_of(target)
    project, node = await projects.project_of(address), address.generated_name or ""
    project.check([node])
    return project, node


async def ready_node(run: Run, target: Target) -> tuple[PantsProject, str]:
    """A target's `checked_node`, once the project's `inputs` are made."""
    project, node = await checked_node(target)
    return await _ready_project(run, project, node), node


async def ready(run: Run, target: _T, checks: bool = True) -> _T:
    """The target with its project's `inputs` made.

    If it `checks`, it refuses what cannot be built.
    """
    if checks:
        target.project.check([target.node])
    return replace(target, project=await _ready_project(run, target.project, target.node))


async def ready_nodes(run: Run, targets: Iterable[Target]) -> dict[Project, list[str]]:
    """The nodes, by project, of the selected stages, images and wheels among some targets."""
    found: dict[Project, list[str]] = {}
    for target in targets:
        is_built = isinstance(target, types.NODES) and not isinstance(target, types.ImageTest)
        if is_built and not await left_out(run, target.address, target):
            project, node = await ready_node(run, target)
            same = next((one for one in found if one.name == project.name), project)
            found.setdefault(same, []).append(node)
    return found


async def every_project(run: Run) -> list[PantsProject]:
    """All projects, with their `inputs` made."""
    every = (await bridge.all_projects()).projects.values()
    return [await made_inputs.with_inputs(run, project) for project in every]


async def _ready_project(run: Run, project: Project, node: str) -> PantsProject:
    for bake in filter(None, (one.spec.bake for one in project.with_linked([node]))):
        summary.report(run, *(Event("warning", text) for text in bake.warnings))
    if store.claim_turn(run.settings) and await handover.result(run, job("", store.tidy)):
        pruning = job("Pruning the store", store.prune_to_limit, await every_project(run))
        await handover.result(run, pruning)
    return await made_inputs.with_all_inputs(run, project)


async def stage_result(run: Run, project: Project, node: str, local: bool = False) -> Result:
    return await handover.result(run, call(package.stage_result, project, node, local))
