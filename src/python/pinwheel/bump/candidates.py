"""The jobs behind `bisect`: what to try next, and what a try says about its commit."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.bump.commit_bisection import Bisection, Verdict
from pinwheel.bump.release_bisection import ReleaseBisection
from pinwheel.engine.buildx import KilledStepError, StepError
from pinwheel.errors import BuildError, InputError, PinwheelError
from pinwheel.execute.image_test_runs import TIMED_OUT, TestResult
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node, Pin, Plan
from pinwheel.sources.pins.package_index import Releases
from pinwheel.sources.pins.patches import DoesNotApplyError

# pytest's statuses for an error of its own, for wrong arguments, and for finding no test.
_NO_VERDICT = (3, 4, 5)


def next_to_try(
    session: Session, pin: Pin, good: str, bad: str, verdicts: Sequence[Verdict]
) -> tuple[str, str, Pin | str]:
    """Replays a bisection. Gives its two ends, resolved, then the pin to try or the result."""
    with session.store.scratch() as scratch:
        bisection: Bisection | ReleaseBisection
        if pin.kind == "python":
            releases = Releases(pin, session.remotes, session.indexes, scratch)
            bisection = ReleaseBisection(pin, good, bad, releases)
        else:
            bisection = Bisection(pin, good, bad, session.remotes, scratch)
        for verdict in verdicts:
            bisection.mark(verdict)
        candidate = bisection.next()
        answer = bisection.pin_at(candidate) if candidate else bisection.result()
        return bisection.good, bisection.bad, answer


def as_tested(pin: Pin, nodes: Sequence[Node]) -> Pin:
    """The pin as these nodes have it, under the overrides of their flavor and of build args."""
    found = {own.name: own for node in nodes for own in node.pins if own.file == pin.file}
    if len(found) > 1 and pin.name not in found:
        cause = f"the tests have different pins: {', '.join(sorted(found))}."
        raise InputError(cause, "name the tests of one of them.")
    return found.get(pin.name) or next(iter(found.values()), pin)


def position(pin: Pin) -> str:
    """What `--bad` stands for when it is not given."""
    return pin.ref if pin.kind == "python" else pin.checksum or pin.ref


def label(pin: Pin) -> str:
    return f"{pin.name} at {pin.ref if pin.kind == 'python' else pin.checksum[:12]}"


def arg_of(pin: Pin) -> str:
    return pin.args.get("commit") or pin.args["ref"]


def candidate_args(pin: Pin) -> dict[str, str]:
    """The build args that try a commit. Only a pin that is an ARG needs one."""
    return {} if pin.context else {arg_of(pin): pin.checksum}


def reaches(pin: Pin, nodes: Sequence[Node]) -> bool:
    """Whether the commit that is being tried is an input of any of these."""
    by_file = any(own.checksum == pin.checksum for node in nodes for own in node.pins)
    return by_file or any(candidate_args(pin).keys() & node.stage.consulted for node in nodes)


def is_broken_by(pin: Pin, error: PinwheelError, plans: Sequence[Plan]) -> bool:
    """Whether a failed build says something about the commit, and not about the machine."""
    if isinstance(error, DoesNotApplyError):
        return error.file == pin.file
    if not isinstance(error, StepError) or isinstance(error, KilledStepError):
        return False
    own = (plan for plan in plans if plan.dockerfile == error.file)
    return any(reaches(pin, plan.closure([error.node])) for plan in own)


def passed(result: TestResult) -> bool:
    """Raises where the test did not get to judge its image."""
    test, status = result.test, result.status
    if status == TIMED_OUT:
        return False
    if not result.report.ended or status in _NO_VERDICT:
        ending = "".join(f"\n  | {line}" for line in result.output.strip().splitlines()[-10:])
        cause = (
            f"{test} did not run to a verdict (status {status}), so the bisection stops.{ending}"
        )
        raise BuildError(cause, "fix that and run again; the finished steps are cached.")
    if result.outcome == "skipped":
        raise BuildError(f"{test} skipped all of its tests, so it cannot tell good from bad.")
    return result.passed
