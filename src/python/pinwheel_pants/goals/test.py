"""`test`: pytest or a command inside an image. Its pass is kept in Pinwheel's stores."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from pants.core.goals.test import TestFieldSet, TestRequest, TestResult, TestSubsystem
from pants.engine.fs import EMPTY_DIGEST, EMPTY_FILE_DIGEST, FileContent, PathGlobs
from pants.engine.internals.native_engine import ProcessExecutionEnvironment
from pants.engine.process import FallibleProcessResult, ProcessResultMetadata
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule
from pants.util.logging import LogLevel

from pinwheel.commands import test as verb
from pinwheel.execute.calls import call
from pinwheel.execute.summary import Event
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import ImageTests
from pinwheel_pants.util_rules import (
    buildable_targets,
    handover,
    library_targets,
    projects,
    summary,
)


@dataclass(frozen=True)
class ImageTestFieldSet(TestFieldSet):
    required_fields = (types.ImageTestSourceField,)

    sources: types.ImageTestSourceField


class ImageTestRequest(TestRequest):
    tool_subsystem = ImageTests  # type: ignore[assignment]
    field_set_type = ImageTestFieldSet


def _as_process(
    result: verb.TestResult, run: Run, place: ProcessExecutionEnvironment
) -> FallibleProcessResult:
    """A test's result as that of a process, which is how Pants shows a test."""
    sources = ProcessResultMetadata.Source
    source = sources.HIT_LOCALLY if result.cached else sources.RAN
    return FallibleProcessResult(
        stdout=result.output.encode(errors="replace"),
        stdout_digest=EMPTY_FILE_DIGEST,
        stderr=b"",
        stderr_digest=EMPTY_FILE_DIGEST,
        exit_code=result.status,
        output_digest=EMPTY_DIGEST,
        metadata=ProcessResultMetadata(int(result.seconds * 1000), place, source.value, run.id),
    )


@rule(desc="Run a test in an image", level=LogLevel.DEBUG)
async def run_image_test(
    batch: ImageTestRequest.Batch[ImageTestFieldSet, Any],
    run: Run,
    goal: TestSubsystem,
    place: ProcessExecutionEnvironment,
) -> TestResult:
    target = (await bridge.targets([batch.single_element.address]))[0]
    address = target.address
    if await buildable_targets.left_out(run, address, await projects.image_of(target)):
        return TestResult.no_tests_found(address, goal.output)
    test = await library_targets.runnable_test(run, target)
    # The library reads these itself. Asking for them lets `--loop` see an edit.
    await bridge.glob_digest(PathGlobs(verb.watchable_files(test)))
    results = await handover.result(run, call(verb.test, [test]))
    for result in results:
        name = f"{address} {result.platform}".rstrip()
        if result.outcome == "skipped" and not result.status:
            warning = f"{name} did not pass: all of its cases were skipped."
            summary.report(run, Event("warning", warning))
        elif result.status and result.platform:
            summary.report(run, Event("warning", f"{address} failed for {result.platform}."))
    shown = next((result for result in results if result.status), results[-1])
    junit = FileContent(f"{address.path_safe_spec}.xml", shown.junit.encode())
    reports = await bridge.snapshot(await bridge.create_digest([junit]))
    if not shown.status and not any(result.passed for result in results):
        # Pants has no word for a skipped test. This one it lists as neither passed nor failed.
        return replace(TestResult.no_tests_found(address, goal.output), xml_results=reports)
    return bridge.test_result(_as_process(shown, run, place), address, goal.output, reports)


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageTestRequest.rules()]
