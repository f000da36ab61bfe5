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

from pinwheel.commands import export
from pinwheel.execute.calls import job
from pinwheel.settings.build import Settings
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, Run, Selection
from pinwheel_pants.util_rules import buildable_targets, handover, library_targets, pins, projects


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
        output(export.pins(found, as_json=goal.format is Format.JSON))
    return Pins(0)


@goal_rule
async def bake(console: Console, targets: FilteredTargets, run: Run, dist: DistDir) -> Bake:
    images = {}
    for target in (target for target in targets if isinstance(target, types.ReleaseImage)):
        if not await buildable_targets.left_out(run, target.address, target):
            image = await buildable_targets.ready(
                run, await library_targets.image_with_own_names(target)
            )
            images["-".join((target.address.target_name, *image.labels.values()))] = image
    folder = posixpath.join(dist.relpath, "bake")
    file = await handover.result(run, job("Fetching pins", export.bake, images, folder))
    console.print_stdout(f"docker buildx bake --file {file}")
    return Bake(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
