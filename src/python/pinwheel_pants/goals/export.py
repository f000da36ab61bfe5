"""`pins` and `bake`: the graph's facts for scripts and for plain buildx."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from enum import Enum

from pants.core.util_rules.distdir import DistDir
from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets
from pants.option.option_types import EnumOption

from pinwheel.errors import InputError
from pinwheel.execute.calls import job
from pinwheel.graph.nodes import ARCH, FLAVOR
from pinwheel.release import bake_export
from pinwheel.release.bake_export import BakeTarget, bake_file, pins_of, root_of
from pinwheel.release.provenance import listing
from pinwheel.settings.build import Settings
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, Run, Selection
from pinwheel_pants.util_rules import (
    builds,
    library_targets,
    made_inputs,
    pins,
    planning,
    projects,
    scheduling,
)


class Format(Enum):
    ENV = "env"
    JSON = "json"


class PinsSubsystem(Outputting, GoalSubsystem):
    name = "pins"
    help = "Print the pins that the targets are built from."

    format = EnumOption(default=Format.ENV, help="`env` gives `MORI_COMMIT=...` lines for a shell.")


class Pins(Goal):
    subsystem_cls = PinsSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


class BakeSubsystem(GoalSubsystem):
    name = "bake"
    help = "Write a bake file, and the pins' files, with which plain buildx builds these images."


class Bake(Goal):
    subsystem_cls = BakeSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def print_pins(
    goal: PinsSubsystem,
    console: Console,
    targets: FilteredTargets,
    settings: Settings,
    _: Selection,
) -> Pins:
    wanted: dict[PantsProject, list[str]] = {}
    for target in (target for target in targets if isinstance(target, types.NODES)):
        stage = await projects.stage_under(target)
        wanted.setdefault(await projects.project_of(stage), []).append(stage.generated_name or "")
    found = [pin for p, names in wanted.items() for n in p.closure(names) for pin in n.pins]
    # Those in the plan come with the overrides that apply.
    files = {pin.file for pin in found}
    found += [pin for pin in await pins.named_by(targets, settings) if pin.file not in files]
    with goal.output(console) as output:
        output((listing.as_env if goal.format is Format.ENV else listing.as_json)(found))
    return Pins(0)


@goal_rule
async def bake(console: Console, targets: FilteredTargets, run: Run, dist: DistDir) -> Bake:
    wanted: dict[PantsProject, dict[str, BakeTarget]] = {}
    for image in (target for target in targets if isinstance(target, types.ReleaseImage)):
        if not await builds.left_out(run, image.address, image):
            project, node = await builds.checked_node(image)
            cell = {FLAVOR: image[types.FlavorField].value, ARCH: image[types.ArchField].value}
            root = root_of(project.plan, node, cell)
            if root is None:
                raise planning.bad_field(image, "no flavor lists its stage.", "add it to `images`.")
            names = (await library_targets.image_with_own_names(image)).names()
            name = "-".join(filter(None, (image.address.target_name, *cell.values())))
            wanted.setdefault(project, {})[name] = BakeTarget(name, root.stage, root.labels, names)
    if len(wanted) != 1:
        cause = f"a bake file is for one Dockerfile, and the images are of {len(wanted)}."
        raise InputError(cause, "name `release_image` targets of one.")
    ((project, chosen),) = wanted.items()
    if project.spec.links or project.spec.bake:
        cause = "it comes from a bake file, or is built on another of the repository's images."
        raise InputError(cause, "build it with Pinwheel.", project.plan.dockerfile)
    project = await made_inputs.with_inputs(run, project)
    folder = posixpath.join(dist.relpath, "bake")
    file, entries = f"{folder}/docker-bake.json", list(chosen.values())
    trees = pins_of(project.plan, entries, folder)
    folders = {pin.name: path for pin, path in trees}
    text = bake_file(project.spec, project.overrides, project.context, entries, folders)
    await scheduling.result(run, job("Fetching pins", bake_export.write, file, text, trees))
    console.print_stdout(f"docker buildx bake --file {file}")
    return Bake(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
