"""`why`: the input that differs from the last build. It needs no engine."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from pants.engine.addresses import Address
from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets
from pants.option.option_types import EnumOption

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.commands.why import as_json, as_text, why
from pinwheel.context.contexts import Contexts
from pinwheel.errors import InputError
from pinwheel.graph.comparison import Keyed
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import made_inputs, projects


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
async def explain(
    goal: WhySubsystem,
    console: Console,
    targets: FilteredTargets,
    run: Run,
) -> Why:
    root, store = run.settings.workspace, Store(run.settings.cache)
    keyed: dict[Address, Keyed] = {}
    answers = {}
    for target in (target for target in targets if isinstance(target, types.NODES)):
        stage = await projects.stage_under(target)
        project = await made_inputs.with_inputs(run, await projects.project_of(stage))
        path = project.recipe.dockerfile.path
        if project.address not in keyed:
            files = Contexts.of(root, path, project.context)
            keyed[project.address] = Keyed.of(project.plan, files)
        node, history = stage.generated_name or "", History(store, root / path)
        answers[target.address.spec] = why(node, keyed[project.address], history)
    if not answers:
        fix = "name a stage, an image, a wheel or an image test."
        raise InputError("`why` was given nothing that Pinwheel builds.", fix)
    with goal.output(console) as output:
        output((as_json if goal.format is Format.JSON else as_text)(answers))
    return Why(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
