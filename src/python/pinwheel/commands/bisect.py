"""`bisect`: the first commit or release of a pin at which tests fail. It writes no file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pinwheel.bump import candidates
from pinwheel.bump.commit_bisection import Verdict
from pinwheel.commands.test import test
from pinwheel.errors import InputError, PinwheelError
from pinwheel.execute import host_choice
from pinwheel.execute.calls import job
from pinwheel.execute.image_test_runs import TIMED_OUT
from pinwheel.execute.run_graph import query_all
from pinwheel.execute.scheduler import Scheduler
from pinwheel.graph.nodes import Pin
from pinwheel.settings.verbs import BisectSettings
from pinwheel.workspace import image_dependencies
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import TestTarget, nodes_of


def check(settings: BisectSettings) -> None:
    if not (settings.good and (settings.pin or settings.arg)):
        fix = "give --pin=3rdparty/mori --good=REF, and if need be --bad=REF."
        raise InputError("`bisect` needs a pin and a good commit.", fix)


def bisect(
    scheduler: Scheduler, pin: Pin, tests: Sequence[TestTarget], settings: BisectSettings
) -> str:
    """Gives the result in Markdown. The scheduler must keep going after a failed build."""
    nodes = [node for one in tests for node in one.project.closure([one.node])]
    pin = candidates.as_tested(pin, nodes)
    good, bad = settings.good, settings.bad or candidates.position(pin)
    verdicts: list[Verdict] = []
    while True:
        good, bad, candidate = scheduler.result(
            job("", candidates.next_to_try, pin, good, bad, verdicts)
        )
        if isinstance(candidate, str):
            return candidate
        if_broken: Verdict = "bad" if settings.broken_is_bad else "skip"
        verdicts.append(_verdict(scheduler, _reached_by(candidate, tests), candidate, if_broken))
        scheduler.say(f"{candidates.label(candidate)}: {verdicts[-1]}")


def _reached_by(pin: Pin, tests: Sequence[TestTarget]) -> list[TestTarget]:
    """The tests that the pin's commit reaches, as they are with that commit."""
    varied: dict[str, Project] = {}
    for project in (one.project for one in tests if one.project.name not in varied):
        varied[project.name] = image_dependencies.changed(project, partial(_with_candidate, pin))
    moved = (replace(one, project=varied[one.project.name]) for one in tests)
    if reached := [
        one for one in moved if candidates.reaches(pin, one.project.closure([one.node]))
    ]:
        return reached
    fix = "name an image test of a selected flavor that uses the pin."
    raise InputError(f"the commit of {pin.name} reaches none of the tests.", fix)


def _with_candidate(pin: Pin, project: Project) -> Project:
    spec = replace(project.spec, candidate=pin if pin.context else None)
    return project.replanned(spec, candidates.candidate_args(pin))


def _verdict(
    scheduler: Scheduler, tests: Sequence[TestTarget], pin: Pin, if_broken: Verdict
) -> Verdict:
    wanted = nodes_of(tests)
    try:
        query_all(scheduler, wanted)
        results = test(scheduler, tests)
    except PinwheelError as error:
        plans = [one.plan for project in wanted for one in (project, *project.others.values())]
        if candidates.is_broken_by(pin, error, plans):
            return if_broken
        raise
    if any(result.status == TIMED_OUT for result in results):
        scheduler.result(
            job("", host_choice.require_engines)
        )  # Only then is it the commit's fault.
    has_passed = [candidates.passed(result) for result in results]
    return "good" if all(has_passed) else "bad"
