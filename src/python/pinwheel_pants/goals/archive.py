"""`pinwheel-archive`: all that some targets are built from, for a machine with no other network."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets
from pants.option.option_types import StrOption

from pinwheel.commands.archive import archive
from pinwheel.errors import InputError
from pinwheel.execute.calls import call
from pinwheel.settings.build import place_from
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import buildable_targets, handover


class ArchiveSubsystem(GoalSubsystem):
    name = "pinwheel-archive"
    help = "Write the bases, pins and packages of images and wheels to a folder or a registry."

    to = StrOption(default="dist/archive", help="A folder, or `oci://NAME:TAG`. It is added to.")


class Archive(Goal):
    subsystem_cls = ArchiveSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def write_archive(
    goal: ArchiveSubsystem, console: Console, targets: FilteredTargets, run: Run
) -> Archive:
    if not (nodes := await buildable_targets.ready_nodes(run, targets)):
        raise InputError("no image, wheel or stage is named.", "give some targets, or ::.")
    place = place_from(goal.to, run.settings.workspace)
    written = await handover.result(run, call(archive, nodes, place))
    console.print_stdout(f"Wrote {written} to {goal.to}")
    return Archive(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
