"""`bisect`: the first commit of a pin at which tests fail. It writes no file."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.addresses import UnparsedAddressInputs
from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets

from pinwheel.commands import bisect, bump
from pinwheel.execute.calls import call
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import BisectSettings
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import values_of, with_options
from pinwheel_pants.util_rules import buildable_targets, handover, library_targets, pins, projects


@with_options(BisectSettings)
class BisectSubsystem(Outputting, GoalSubsystem):
    name = "bisect"
    help = "Find the first commit or release of a pin at which the given image tests fail."


class Bisect(Goal):
    subsystem_cls = BisectSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


@goal_rule
async def run_bisect(
    goal: BisectSubsystem, console: Console, targets: FilteredTargets, run: Run, settings: Settings
) -> Bisect:
    bisect.check(own := values_of(goal, BisectSettings))
    spec = UnparsedAddressInputs([own.pin], owning_address=None, description_of_origin="--pin")
    owners = await bridge.targets(await bridge.addresses(spec))
    pin = bump.only(await pins.named_by(owners, settings, own.arg))
    tests = [
        await library_targets.runnable_test(run, test, checks=False)
        for test in targets
        if isinstance(test, types.ImageTest)
        and not await buildable_targets.left_out(run, test.address, await projects.image_of(test))
    ]
    answer = await handover.result(run, call(bisect.bisect, pin, tests, own))
    with goal.output(console) as output:
        output(answer)
    return Bisect(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
