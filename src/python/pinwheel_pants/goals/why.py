"""`why`: the input that differs from the last build. It needs no engine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum

from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets
from pants.option.option_types import EnumOption

from pinwheel.commands.why import why
from pinwheel.errors import InputError
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, Run
from pinwheel_pants.util_rules import library_targets, made_inputs


class Format(Enum):
    TEXT = "text"
    JSON = "json"


class WhySubsystem(Outputting, GoalSubsystem):
    name = "why"
    help = "Say which input differs from a target's last build, or else why that build ran."

    format = EnumOption(default=Format.TEXT, help="The form of the answer.")


class Why(Goal):
    subsystem_cls = WhySubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def explain(goal: WhySubsystem, console: Console, targets: FilteredTargets, run: Run) -> Why:
    wanted, with_inputs = [], dict[str, PantsProject]()
    for target in (target for target in targets if isinstance(target, types.NODES)):
        own = await library_targets.on_node(target)
        if own.project.name not in with_inputs:
            with_inputs[own.project.name] = await made_inputs.with_all_inputs(run, own.project)
        wanted.append(replace(own, project=with_inputs[own.project.name]))
    if not wanted:
        fix = "name a stage, an image, a wheel or an image test."
        raise InputError("`why` was given nothing that Pinwheel builds.", fix)
    with goal.output(console) as output:
        output(why(wanted, as_json=goal.format is Format.JSON))
    return Why(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
