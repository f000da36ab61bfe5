"""`store`: what the stores hold, and pruning them."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import AllUnexpandedTargets
from pants.option.option_types import BoolOption, StrOption

from pinwheel.cache.pruning import parse_age, parse_size
from pinwheel.commands.locking import parents_first
from pinwheel.commands.prune import Limits, prune
from pinwheel.errors import InputError
from pinwheel.execute.calls import job
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import made_inputs, projects, scheduling


class StoreSubsystem(GoalSubsystem):
    name = "store"
    help = "Show what the stores hold, and prune what neither this checkout nor a release needs."

    older_than = StrOption(default="", help="Prune what was not used for this long, such as `30d`.")
    max_size = StrOption(
        default="", help="Prune the least recently used until the rest fits, such as `200GB`."
    )
    shared = BoolOption(default=False, help="Prune the shared store instead of this machine's.")
    dry_run = BoolOption(default=False, help="Only say what would be removed, and what would stay.")


class StoreGoal(Goal):
    subsystem_cls = StoreSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def store(
    goal: StoreSubsystem, console: Console, everything: AllUnexpandedTargets, run: Run
) -> StoreGoal:
    age = parse_age(goal.older_than) if goal.older_than else None
    size = parse_size(goal.max_size) if goal.max_size else None
    limits = Limits(age, size, goal.shared, goal.dry_run)
    if goal.shared and not (
        run.settings.shared_is_writable or (goal.dry_run and run.settings.shared)
    ):
        fix = "set [pinwheel].shared_store and shared_store_write."
        raise InputError("there is no shared store that may be written.", fix)
    ordered = parents_first(await projects.all_projects(everything))
    found = [await made_inputs.with_inputs(run, project) for project in ordered]
    wanted = [
        (project.units.closure([root.node for root in project.plan.roots]), project.context)
        for project in found
    ]
    console.write_stdout(
        await scheduling.result(run, job("", prune, wanted, limits, [p.name for p in found]))
    )
    return StoreGoal(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
