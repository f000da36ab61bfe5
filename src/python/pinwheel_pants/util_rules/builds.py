"""From a target to its image, which the run's scheduler builds."""

from __future__ import annotations

from pants.engine.addresses import Address
from pants.engine.target import Target

from pinwheel.execute import actions
from pinwheel.execute.calls import call
from pinwheel.execute.results import Result
from pinwheel.execute.summary import Event
from pinwheel.project.flavors import Cell
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project, Run
from pinwheel_pants.util_rules import made_inputs, projects, scheduling, summary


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
    return await made_inputs.with_all_inputs(run, project), node


async def stage_result(run: Run, project: Project, node: str, local: bool = False) -> Result:
    return await scheduling.result(run, call(actions.stage_result, project, node, local))


async def build_image(run: Run, target: Target, local: bool = False) -> Result:
    project, node = await ready_node(run, target)
    return await stage_result(run, project, node, local)


async def local_image(run: Run, target: Target) -> Result:
    project, node = await ready_node(run, target)
    return await scheduling.result(run, call(actions.local_result, project, node))
