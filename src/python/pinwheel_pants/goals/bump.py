"""`bump`: move a pin, and say what that brings."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.fs import Workspace
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import AllTargets, AllUnexpandedTargets, FilteredTargets
from pants.engine.unions import UnionMembership
from pants.util.strutil import softwrap

from pinwheel.commands import bump, impact
from pinwheel.execute.calls import call, job
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import BumpSettings
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import values_of, with_options
from pinwheel_pants.util_rules import handover, impact_entries, made_inputs, pins, projects
from pinwheel_pants.util_rules.changes import Question


@with_options(BumpSettings)
class BumpSubsystem(Outputting, GoalSubsystem):
    name = "bump"
    help = softwrap(
        """
        Move a pin, and print its commits or releases, checks and impact for a pull request.

        If a flavor that `[pinwheel].flavors` names has its own commit or version, that one moves.
        """
    )


class Bump(Goal):
    subsystem_cls = BumpSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def move_pin(
    goal: BumpSubsystem,
    console: Console,
    targets: FilteredTargets,
    everything: AllTargets,
    declared: AllUnexpandedTargets,
    run: Run,
    settings: Settings,
    unions: UnionMembership,
    _: Workspace,  # Pants allows side effects only in a goal that asks for this.
) -> Bump:
    bump.check(own := values_of(goal, BumpSettings))
    named = await pins.named_by(targets, settings, own.arg, own.repo)
    found = await projects.all_projects(declared)
    if own.check:
        behind = await handover.result(run, job("Checking pins", bump.behind, named, found, own))
        with goal.output(console) as output:
            output("".join(f"{line}\n" for line in behind))
        return Bump(int(bool(behind)))

    pin, root = bump.only(named), run.settings.workspace
    moving = job(f"Comparing {pin.name} with {own.to}", bump.bump, pin, found, own)
    moves = await handover.result(run, moving)
    parts, locked = [moves.markdown()], None
    if bump.reaches_a_lock(moves, found, settings):
        found = [await made_inputs.with_all_inputs(run, project) for project in found]
        locked = await handover.result(run, call(bump.lock_reached, moves, found))
        parts.append(bump.markdown_of(locked))
    question = Question(root, settings, unions, {}, moves=moves)
    report, _compared = await impact_entries.report(question, everything, run)
    with goal.output(console) as output:
        output("\n".join([*parts, f"### Impact\n\n{impact.FORMATS['markdown'](report)}"]))
    moves.write(root)
    if locked:
        locked.write(root)
    return Bump(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
