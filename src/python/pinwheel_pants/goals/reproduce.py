"""`reproduce`: build a node again with no cache, and compare."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets

from pinwheel.commands import reproduction
from pinwheel.execute.calls import call
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import builds, scheduling


class ReproduceSubsystem(Outputting, GoalSubsystem):
    name = "reproduce"
    help = (
        "Build stages, images or wheels again from the same inputs, and name the files that differ."
    )


class Reproduce(Goal):
    subsystem_cls = ReproduceSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def reproduce(
    goal: ReproduceSubsystem, console: Console, targets: FilteredTargets, run: Run
) -> Reproduce:
    by_files: dict[str, bool] = {}
    answers: dict[str, list[str]] = {}
    for target in targets:
        is_built = isinstance(target, types.NODES) and not isinstance(target, types.ImageTest)
        if not is_built or await builds.left_out(run, target.address, target):
            continue
        project, root = await builds.ready_node(run, target)
        for node in project.platforms_of(root).values():
            if (spec := project.address_of(node).spec) not in answers:
                by_files[spec] = reproduction.counts_by_files(project.units.of(node))
                build_again = call(reproduction.reproduce, project, node)
                answers[spec] = await scheduling.result(run, build_again)
    with goal.output(console) as output:
        for spec, lines in answers.items():
            output(reproduction.verdict(spec, lines, by_files[spec]))
    return Reproduce(int(any(answers.values())))


def rules() -> Iterable[Rule]:
    return collect_rules()
