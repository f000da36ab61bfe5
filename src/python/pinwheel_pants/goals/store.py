"""`store`: what the stores hold, and pruning them."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem
from pants.engine.rules import Rule, collect_rules, goal_rule

from pinwheel.commands.store import store
from pinwheel.execute.calls import job
from pinwheel.settings.verbs import StoreSettings
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import values_of, with_options
from pinwheel_pants.util_rules import buildable_targets, handover


@with_options(StoreSettings)
class StoreSubsystem(GoalSubsystem):
    name = "store"
    help = "Show what the stores hold, and prune what neither this checkout nor a release needs."


class StoreGoal(Goal):
    subsystem_cls = StoreSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def show_stores(goal: StoreSubsystem, console: Console, run: Run) -> StoreGoal:
    pruning = job(
        "", store, await buildable_targets.every_project(run), values_of(goal, StoreSettings)
    )
    console.write_stdout(await handover.result(run, pruning))
    return StoreGoal(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
