"""`bisect`: the first commit of a pin at which tests fail. It writes no file."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from pants.engine.addresses import UnparsedAddressInputs
from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import FilteredTargets, Target
from pants.option.option_types import BoolOption, StrOption

from pinwheel.commands import bisecting
from pinwheel.errors import InputError, PinwheelError
from pinwheel.execute import image_tests
from pinwheel.execute.calls import job
from pinwheel.graph.nodes import Node, Pin
from pinwheel.pins.bisection import Verdict
from pinwheel.project import links
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project, Run, TestJob
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import builds, pins, projects, scheduling

logger = logging.getLogger(__name__)


class BisectSubsystem(Outputting, GoalSubsystem):
    name = "bisect"
    help = "Find the first commit or release of a pin at which the given image tests fail."

    pin = StrOption(default="", help="The address of a `source_pin`, or of a `dockerfile_stages`.")
    arg = StrOption(default="", help="For a pin that is an ARG of a Dockerfile, the ARG's name.")
    good = StrOption(default="", help="A commit, tag or version at which the tests pass.")
    bad = StrOption(default="", help="One at which they fail. The default is the pin's own.")
    broken_is_bad = BoolOption(
        default=False, help="Count a commit that does not build as bad, instead of skipping it."
    )


class Bisect(Goal):
    subsystem_cls = BisectSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


async def _nodes_under(tests: Sequence[Target]) -> list[Node]:
    nodes = []
    for test in tests:
        stage = await projects.stage_under(test)
        nodes += (await projects.project_of(stage)).closure([stage.generated_name or ""])
    return nodes


def _on_trial(pin: Pin, project: Project) -> Project:
    recipe = replace(project.recipe, trial=pin if pin.context else None)
    return project.replanned(recipe, bisecting.trial_args(pin))


async def _jobs(run: Run, tests: Sequence[Target], pin: Pin) -> list[TestJob]:
    """The tests that the pin's commit reaches."""
    varied, jobs = {}, []
    for test in tests:
        stage = await projects.stage_under(test)
        project = await projects.project_of(stage)
        if project.address not in varied:
            varied[project.address] = links.changed(project, partial(_on_trial, pin))
        nodes = varied[project.address].closure([stage.generated_name or ""])
        if bisecting.reaches(pin, nodes):
            jobs.append(TestJob(run, test, varied[project.address]))
    if not jobs:
        fix = "name an image test of a selected flavor that uses the pin."
        raise InputError(f"the commit of {pin.name} reaches none of the tests.", fix)
    return jobs


async def _verdict(run: Run, jobs: Sequence[TestJob], pin: Pin, if_broken: Verdict) -> Verdict:
    try:
        done = await bridge.test(jobs)
    except PinwheelError as error:
        tried = (job.project for job in jobs if job.project)
        plans = [one.plan for project in tried for one in (project, *project.others.values())]
        if bisecting.is_broken_by(pin, error, plans):
            return if_broken
        raise
    passes = []
    for test_job, tested in zip(jobs, done):
        result = tested.result
        if result.exit_code == bisecting.TIMED_OUT:  # The commit's fault, if the engine is well.
            await scheduling.result(run, job("", image_tests.require_engine))
        report = b"".join(f.content for f in await bridge.digest_contents(result.output_digest))
        output = (result.stdout + result.stderr).decode(errors="replace")
        passes.append(
            bisecting.passed(test_job.test.address.spec, result.exit_code, report, output)
        )
    return "good" if all(passes) else "bad"


@goal_rule
async def bisect(
    goal: BisectSubsystem, console: Console, targets: FilteredTargets, run: Run, options: Pinwheel
) -> Bisect:
    if not (goal.pin and goal.good):
        fix = "write `bisect --pin=3rdparty/mori --good=REF [--bad=REF] TESTS`."
        raise InputError("`bisect` needs a pin and a good commit.", fix)
    spec = UnparsedAddressInputs([goal.pin], owning_address=None, description_of_origin="--pin")
    owners = await bridge.targets(await bridge.addresses(spec))
    pin = pins.only(await pins.named_by(owners, options, goal.arg))
    tests = [
        test
        for test in targets
        if isinstance(test, types.ImageTest)
        and not await builds.left_out(run, test.address, await projects.image_of(test))
    ]
    pin = bisecting.as_tested(pin, await _nodes_under(tests))
    good, bad = goal.good, goal.bad or bisecting.position(pin)
    verdicts: list[Verdict] = []
    while True:
        good, bad, trial = await scheduling.result(
            run, job("", bisecting.next_to_try, pin, good, bad, verdicts)
        )
        if isinstance(trial, str):
            break
        jobs = await _jobs(run, tests, trial)
        verdicts.append(await _verdict(run, jobs, trial, "bad" if goal.broken_is_bad else "skip"))
        logger.info(f"{bisecting.label(trial)}: {verdicts[-1]}")
    with goal.output(console) as output:
        output(trial)
    return Bisect(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
