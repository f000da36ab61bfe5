"""`why`: the input that differs from the last build. It needs no engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import partial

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
from pinwheel.project import links
from pinwheel.project.joined import Joined
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project, Run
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


def _as_made(made: Mapping[str, Project], project: Project) -> Project:
    return made.get(project.name, project)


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
        if project.address not in keyed:
            joined = Joined({project: list(project.plan.nodes)}, project)
            made = {n: await made_inputs.with_inputs(run, p) for n, p in joined.projects.items()}
            family = links.changed(project, partial(_as_made, made))
            keyed[project.address] = Joined({family: list(project.plan.nodes)}, family).keyed(
                (), lambda one: Contexts.of(root, one.plan.dockerfile, one.context)
            )
        history = History(store, root / project.plan.dockerfile)
        platforms = project.platforms_of(stage.generated_name or "")
        for platform, node in platforms.items():
            name = f"{target.address} for {platform}" if len(platforms) > 1 else target.address.spec
            answers[name] = why(node, keyed[project.address], history)
    if not answers:
        fix = "name a stage, an image, a wheel or an image test."
        raise InputError("`why` was given nothing that Pinwheel builds.", fix)
    with goal.output(console) as output:
        output((as_json if goal.format is Format.JSON else as_text)(answers))
    return Why(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
