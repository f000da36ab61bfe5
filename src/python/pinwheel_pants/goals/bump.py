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
from pants.util.strutil import softwrap

from pinwheel.cache.local import Store
from pinwheel.commands import bisecting, bumping
from pinwheel.dockerfile import document
from pinwheel.errors import InputError
from pinwheel.execute.calls import job
from pinwheel.graph.report import as_markdown
from pinwheel.pins import arg_pins
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import impacts, pins, projects, scheduling
from pinwheel_pants.util_rules.changes import Question


class BumpSubsystem(Outputting, GoalSubsystem):
    name = "bump"
    help = softwrap(
        """
        Move a pin, and print its commits or releases, checks and impact for a pull request.

        If a flavor that `[pinwheel].flavors` names has its own commit or version, that one moves.
        """
    )

    to = StrOption(
        default="",
        help="A tag, a branch, a full or short commit, or a Python release's version or `latest`.",
    )
    check = BoolOption(
        default=False,
        help="Change nothing; list the pins that are behind their ref or the latest release.",
    )
    arch = StrOption(default="", help="Act on the pin that this architecture has of its own.")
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
    found = await projects.all_projects(declared)
    if goal.check:
        scoped = [(pin, bumping.scope_of(pin, found, options.flavors, goal.arch)) for pin in named]
        checked = await scheduling.result(run, job("Checking pins", bumping.standings, scoped))
        behind = [standing for standing in checked if standing.needs_bump]
        with goal.output(console) as output:
            output("".join(f"{standing}\n" for standing in behind))
        return Bump(int(bool(behind)))

    pin, root = pins.only(named), run.settings.workspace
    scope = bumping.scope_of(pin, found, options.flavors, goal.arch)
    files = await bridge.read_files(PathGlobs([pin.file, *(f.file for f in scope.flavors)]))
    doing = f"Comparing {pin.name} with {goal.to}"
    moves = await scheduling.result(run, job(doing, bumping.prepare, pin, scope, files, goal.to))
    question = Question(root, options, unions, {}, new_files=moves.files)
    if not pin.context:
        arg = bisecting.arg_of(pin)
        new = arg_pins.find(document.load(moves.files[pin.file], pin.file), arg, pin.location)
        question = Question(root, options, unions, {arg: new.checksum or new.ref})
    report, _compared = await impacts.report(question, everything, Store(run.settings.cache), run)
    with goal.output(console) as output:
        output(f"{moves.markdown()}\n### Impact\n\n{as_markdown(report)}")
    moves.write(root)
    return Bump(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
