"""`bump`: move a pin, and say what that brings."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.console import Console
from pants.engine.fs import PathGlobs, Workspace
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import AllTargets, AllUnexpandedTargets, FilteredTargets
from pants.engine.unions import UnionMembership
from pants.option.option_types import BoolOption, StrOption
from pants.util.logging import LogLevel

from pinwheel.dockerfile import document
from pinwheel.errors import InputError
from pinwheel.graph.report import as_markdown
from pinwheel.release import locking
from pinwheel.sources import arg_pins
from pinwheel.store.local import Store
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import impacts, pins, projects
from pinwheel_pants.util_rules.changes import Question
from pinwheel_pants.util_rules.jobs import run_job


class BumpSubsystem(Outputting, GoalSubsystem):
    name = "bump"
    help = "Move a pin, and print its commits, checks and impact for a pull request."

    to = StrOption(default="", help="A tag, a branch, or a full or short commit.")
    check = BoolOption(
        default=False, help="Change nothing; list the pins that are behind their ref."
    )
    arg = StrOption(default="", help="For a pin that is an ARG of a Dockerfile, the ARG's name.")
    repo = StrOption(default="", help="That ARG's repository, if no `<NAME>_REPO` gives it.")


class Bump(Goal):
    subsystem_cls = BumpSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def bump(
    goal: BumpSubsystem,
    console: Console,
    targets: FilteredTargets,
    everything: AllTargets,
    declared: AllUnexpandedTargets,
    run: Run,
    options: Pinwheel,
    unions: UnionMembership,
    _: Workspace,  # Pants allows side effects only in a goal that asks for this.
) -> Bump:
    if goal.check == bool(goal.to):
        raise InputError("`bump` takes either --to or --check.", "give one of them.")
    named = await pins.named_by(targets, options, goal.arg, goal.repo)
    if goal.check:
        found = await run_job(run, None, "Checking pins", LogLevel.INFO, locking.standings, named)
        behind = [standing for standing in found if standing.behind]
        with goal.output(console) as output:
            output("".join(f"{standing}\n" for standing in behind))
        return Bump(int(bool(behind)))

    pin, root = pins.only(named), run.settings.workspace
    data = (await bridge.read_files(PathGlobs([pin.file])))[pin.file]
    flavors = [f for p in await projects.all_projects(declared) for f in p.recipe.flavors]
    call = (locking.prepare_bump, pin, flavors, data, goal.to)
    moved = await run_job(run, None, f"Comparing commits of {pin.name}", LogLevel.INFO, *call)
    question = Question(root, options, unions, {}, moved.pin)
    if not pin.context:
        arg = locking.arg_of(pin)
        new = arg_pins.find(document.load(moved.data, pin.file), arg, pin.location)
        question = Question(root, options, unions, {arg: new.checksum or new.ref})
    report, _compared = await impacts.report(question, everything, Store(run.settings.cache))
    with goal.output(console) as output:
        output(f"{moved.markdown()}\n### Impact\n\n{as_markdown(report)}")
    moved.write(root / pin.file)
    return Bump(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
