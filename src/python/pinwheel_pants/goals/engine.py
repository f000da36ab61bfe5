"""`engine`: manage the private engine."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from pants.engine.env_vars import CompleteEnvironmentVars
from pants.engine.fs import Workspace
from pants.engine.goal import Goal, GoalSubsystem
from pants.engine.process import InteractiveProcess
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.option.option_types import ArgsListOption

from pinwheel.settings.build import Settings
from pinwheel_pants import bridge
from pinwheel_pants.util_rules.jobs import library_env


class EngineSubsystem(GoalSubsystem):
    name = "engine"
    help = "Manage Pinwheel's private Docker engine: `engine -- status|start|stop|remove|env`."

    args = ArgsListOption(example="stop", tool_name="`pinwheel engine`", passthrough=True)


class EngineGoal(Goal):
    subsystem_cls = EngineSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def manage_engine(
    goal: EngineSubsystem,
    settings: Settings,
    env: CompleteEnvironmentVars,
    _: Workspace,  # Pants allows side effects only in a goal that asks for this.
) -> EngineGoal:
    process = InteractiveProcess(
        [sys.executable, "-s", "-m", "pinwheel", "engine", *(goal.args or ["status"])],
        env={**library_env(env), "PINWHEEL_CACHE": str(settings.cache_dir)},
    )
    return EngineGoal((await bridge.interact(process)).exit_code)


def rules() -> Iterable[Rule]:
    return collect_rules()
