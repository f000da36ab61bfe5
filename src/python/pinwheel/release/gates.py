"""Whether the runs of an image's tests let it be published."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pinwheel.release.provenance import verdicts
from pinwheel.release.provenance.release_record import TestRun
from pinwheel.settings.declarations import spelling
from pinwheel.settings.verbs import PublishSettings


@dataclass(frozen=True)
class Objection:
    """A reason in its tests not to publish an image, and whether the user said to go on."""

    cause: str
    fix: str
    is_waived: bool


def objections(
    declared: Sequence[str],
    runs: Sequence[TestRun],
    platform: str,
    settings: PublishSettings,
    in_pants: bool,
) -> Iterator[Objection]:
    """Why one platform of an image may not be released.

    `declared` names the tests that should have run there.
    """
    despite_tests = f"give {spelling(PublishSettings, 'despite_tests', in_pants)}."
    without_gpu = (
        f"give {spelling(PublishSettings, 'require_gpu', in_pants)} to publish it untested."
    )
    see_why = f"see why with `{'pants test --output=all' if in_pants else 'pinwheel test'}`"
    if failed := verdicts.still_failing(runs):
        yield Objection(
            cause=f"tests failed: {', '.join(failed)}",
            fix=f"{see_why}, or {despite_tests}",
            is_waived=settings.despite_tests,
        )
    if missing := sorted({*declared} - {ran.name for ran in runs}):
        yield Objection(
            cause=f"{', '.join(missing)} did not run for {platform}",
            fix="use an engine or a [pinwheel-test].host that can run that platform, set the "
            f"test's `image` to the stage of one platform, or {despite_tests}",
            is_waived=settings.despite_tests,
        )
    if skipped := verdicts.never_had_a_gpu(runs):
        yield Objection(
            cause=f"{', '.join(skipped)} had no GPU, and skipped the cases marked `gpu`",
            fix=f"run where there is one, set [pinwheel-test].host, or {without_gpu}",
            is_waived=not settings.require_gpu,
        )
    elif left_out := verdicts.gpu_cases_left_out(runs):
        yield Objection(
            cause=f"the cases marked `gpu` were all skipped or deselected in {', '.join(left_out)}",
            fix=f"{see_why}, or {without_gpu}",
            is_waived=not settings.require_gpu,
        )
    elif runs and all(ran.all_skipped for ran in runs):
        yield Objection(
            cause=f"no case ran in {', '.join(declared)}",
            fix=f"{see_why}, or {despite_tests}",
            is_waived=settings.despite_tests,
        )
