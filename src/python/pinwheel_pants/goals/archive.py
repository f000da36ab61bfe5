"""`pinwheel-archive`: all that some targets are built from, for a machine with no other network."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets
from pants.option.option_types import StrOption

from pinwheel.commands import archiving
from pinwheel.errors import InputError
from pinwheel.execute.calls import call
from pinwheel.project.options import archive_place
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project, Run
from pinwheel_pants.util_rules import builds, scheduling


class ArchiveSubsystem(GoalSubsystem):
    name = "pinwheel-archive"
    help = "Write the bases, pins and packages of images and wheels to a folder or a registry."

    to = StrOption(default="dist/archive", help="A folder, or `oci://NAME:TAG`. It is added to.")


class Archive(Goal):
    subsystem_cls = ArchiveSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def archive(
    goal: ArchiveSubsystem, console: Console, targets: FilteredTargets, run: Run
) -> Archive:
    nodes: dict[Project, list[str]] = {}
    for target in targets:
        is_built = isinstance(target, types.NODES) and not isinstance(target, types.ImageTest)
        if is_built and not await builds.left_out(run, target.address, target):
            project, node = await builds.ready_node(run, target)
            nodes.setdefault(project, []).append(node)
    if not nodes:
        raise InputError("no image, wheel or stage is named.", "give some targets, or ::.")
    place = archive_place(goal.to, run.settings.workspace)
    for project, names in nodes.items():
        written = await scheduling.result(run, call(archiving.archive, project, names, place))
        console.print_stdout(f"Wrote {written} for {project.plan.dockerfile} to {goal.to}")
    return Archive(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
