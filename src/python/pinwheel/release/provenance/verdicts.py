"""What the runs of an image's tests show, for `publish` and `promote` to decide by."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.release.provenance.release_record import TestRun


def still_failing(runs: Sequence[TestRun]) -> list[str]:
    """The names of the tests that have not passed since they last failed."""
    failures = (run for run in runs if run.failed)
    return sorted(
        {failure.name for failure in failures if not any(_clears(run, failure) for run in runs)}
    )


def _clears(run: TestRun, failure: TestRun) -> bool:
    # With other GPUs or none, the case that failed may have been skipped, or may never fail.
    has_same_gpus = failure.gpus in ("", run.gpus)
    return run.name == failure.name and run.passed and run.ended > failure.ended and has_same_gpus


def never_had_a_gpu(runs: Sequence[TestRun]) -> list[str]:
    """The names of the tests that skipped cases for want of a GPU, and never ran with one."""
    with_gpu = {run.name for run in runs if run.gpus}
    return sorted({run.name for run in runs if run.skipped_for_gpu} - with_gpu)


def gpu_cases_left_out(runs: Sequence[TestRun]) -> list[str]:
    """The names of the tests with `gpu` cases, if no such case of any test has passed.

    One of them may be for another architecture, or be deselected, as long as another passes.
    """
    if any(run.gpu_cases_passed for run in runs):
        return []
    return sorted({run.name for run in runs if run.gpu_cases and not run.failed})
