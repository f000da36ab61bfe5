"""`reproduce`: build a node again with no cache, and compare."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets

from pinwheel.commands.reproduce import reproduce
from pinwheel.execute.calls import call
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import buildable_targets, handover


class ReproduceSubsystem(Outputting, GoalSubsystem):
    name = "reproduce"
    help = (
        "Build stages, images or wheels again from the same inputs, and name the files that differ."
    )


class Reproduce(Goal):
    subsystem_cls = ReproduceSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def build_again(
    goal: ReproduceSubsystem, console: Console, targets: FilteredTargets, run: Run
) -> Reproduce:
    verdicts = await handover.result(
        run, call(reproduce, await buildable_targets.ready_nodes(run, targets))
    )
    with goal.output(console) as output:
        output("".join(f"{verdict}\n" for verdict in verdicts))
    return Reproduce(int(any(verdict.differences for verdict in verdicts)))


def rules() -> Iterable[Rule]:
    return collect_rules()
