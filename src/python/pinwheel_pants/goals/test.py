"""`test`: pytest or a command inside an image, cached by Pants under the image's digest."""

from __future__ import annotations

import re
import stat
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pants.backend.python.target_types import PexLayout
from pants.backend.python.util_rules.pex import PexRequest
from pants.backend.python.util_rules.pex_environment import PythonExecutable
from pants.core.goals.test import TestFieldSet, TestRequest, TestResult, TestSubsystem
from pants.core.util_rules.source_files import SourceFilesRequest
from pants.engine.fs import EMPTY_DIGEST, Digest, FileContent, PathGlobs
from pants.engine.process import ProcessCacheScope
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import SourcesField, Target
from pants.engine.unions import UnionRule
from pants.util.logging import LogLevel

from pinwheel.engine import containers
from pinwheel.execute import actions, calls, image_tests, pytest_inputs
from pinwheel.execute.processes import process_settings
from pinwheel.execute.summary import Event
from pinwheel.provenance.release_record import TestRun
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import (
    Project,
    Pytest,
    PytestRequest,
    Run,
    Tested,
    TestJob,
)
from pinwheel_pants.subsystems import ImageTests
from pinwheel_pants.util_rules import builds, projects, scheduling, summary
from pinwheel_pants.util_rules.jobs import cached_process


@dataclass(frozen=True)
class ImageTestFieldSet(TestFieldSet):
    required_fields = (types.ImageTestSourceField,)

    sources: types.ImageTestSourceField


class ImageTestRequest(TestRequest):
    tool_subsystem = ImageTests  # type: ignore[assignment]
    field_set_type = ImageTestFieldSet


async def _sources(test: Target, workspace: Path) -> Digest:
    fields = [target.get(SourcesField) for target in await projects.beside_image(test)]
    files = await bridge.source_files(SourceFilesRequest(fields))
    source = test[types.ImageTestSourceField]
    inputs = pytest_inputs.files_of(workspace, source.file_path) if source.value else []
    undeclared = await _digest_of(sorted({*inputs} - {*files.files}), workspace)
    merged = await bridge.merge_digests([files.snapshot.digest, undeclared])
    return await bridge.add_prefix(merged, image_tests.SOURCES)


async def _digest_of(paths: Sequence[str], workspace: Path) -> Digest:
    """Pants reads the files that it can, so that their bytes stay out of its memory.

    It does not see those that git ignores, refuses some links, and takes some names for globs.
    """
    root = workspace.resolve()
    ordinary = [
        path
        for path in paths
        if not re.search(r"[*?[\]!\\]", path) and (root / path).resolve() == root / path
    ]
    seen = await bridge.snapshot(await bridge.glob_digest(PathGlobs(ordinary)))
    unseen = await bridge.create_digest(
        FileContent(
            path,
            (root / path).read_bytes(),
            is_executable=bool((root / path).stat().st_mode & stat.S_IXUSR),
        )
        for path in sorted({*paths} - {*seen.files})
    )
    return await bridge.merge_digests([seen.digest, unseen])


@rule
async def build_pytest(_: PytestRequest) -> Pytest:
    lock = image_tests.PYTEST_LOCK
    request = PexRequest(
        output_filename=image_tests.PEX,
        internal_only=False,
        layout=PexLayout.LOOSE,
        python=PythonExecutable(sys.executable),
        additional_inputs=await bridge.create_digest([FileContent(lock.name, lock.read_bytes())]),
        additional_args=("--requirement", lock.name, "--no-transitive", "--no-build"),
        description="Building the pytest PEX for image tests",
    )
    pex = await bridge.remove_prefix((await bridge.pex(request)).digest, image_tests.PEX)
    # The rest would differ between machines, and so would the keys of tests.
    wheels = PathGlobs([".deps/**", "!.deps/*/.*", "!.deps/*/.*/**", "!**/RECORD"])
    return Pytest(await bridge.subset(pex, wheels))


async def _run_in(
    job: TestJob,
    project: Project,
    node: str,
    spec: image_tests.ImageTest,
    options: ImageTests,
    goal: TestSubsystem,
) -> Tested:
    run, test = job.run, job.test
    image = await scheduling.result(run, calls.call(actions.unsaved_result, project, node))
    # A command needs no pytest. Some input must be named, or the key would hold the whole library.
    pytest = EMPTY_DIGEST if spec.command else (await bridge.pytest()).digest
    for local in (False, True):
        if local or options.host:  # Another host pulls the image, so the push comes first.
            image = await builds.stage_result(run, project, node, local)
        gpus = options.host_gpus or ("" if options.host else containers.gpus(options.gpu_devices))
        process = await cached_process(
            run,
            replace(spec, image=image.identity, gpus=gpus).argv(),
            description=f"Run {test.address} {spec.platform}".rstrip(),
            input_digest=await _sources(test, run.settings.workspace),
            inputs={image_tests.PEX: pytest},
            env={process_settings.RETRY: "1"} if local else {},
            output_files=[spec.report],
            timeout_seconds=test[types.ImageTestTimeoutField].calculate_from_global_options(goal),
            cache_scope=ProcessCacheScope.PER_SESSION
            if goal.force
            else ProcessCacheScope.SUCCESSFUL,
        )
        result = await bridge.execute(process)
        await builds.stage_result(run, project, node)  # Its push has run beside the test.
        if result.exit_code != process_settings.UNAVAILABLE:
            break
    report = b"".join(file.content for file in await bridge.digest_contents(result.output_digest))
    ran = TestRun.of(test.address.spec, result.exit_code, report, gpus, spec.platform)
    summary.report(run, Event("no GPU", f"{test.address} {spec.platform}", ran.skipped_for_gpu))
    if ran.all_skipped:
        name = f"{test.address} {spec.platform}".rstrip()
        summary.report(
            run, Event("warning", f"{name} did not pass: all of its cases were skipped.")
        )
    return Tested(image.identity, result, (ran,))


@rule
async def run_test_job(
    job: TestJob, options: ImageTests, goal: TestSubsystem, goal_env: TestSubsystem.EnvironmentAware
) -> Tested:
    run, test = job.run, job.test
    subject, source = await projects.image_of(test), test[types.ImageTestSourceField]
    labels = {"PINWHEEL_FLAVOR": types.FlavorField, "PINWHEEL_ARCH": types.ArchField}
    shared = image_tests.portable_variables(goal_env.extra_env_vars, run.settings.workspace)
    spec = image_tests.ImageTest(
        image="",
        args=[*options.args, source.file_path] if source.value else [],
        env={
            **{name: subject.get(field).value or "" for name, field in labels.items()},
            **await bridge.environment(shared),
            **await bridge.environment(test[types.ImageTestEnvField].sorted()),
        },
        gpus="",
        devices=options.gpu_devices,
        network=test[types.NetworkField].value,
        report=f"{test.address.path_safe_spec}.xml",
        command=test[types.ImageTestCommandField].value or (),
    )
    project, node = await builds.ready_node(run, subject, job.project)
    if not (platforms := project.plan.nodes[node].platforms):
        return await _run_in(job, project, node, spec, options, goal)
    main = await builds.stage_result(run, project, node)
    tested = await scheduling.result(run, calls.job("", image_tests.runnable, list(platforms)))
    summary.report(run, *image_tests.untested(subject.address.spec, platforms, tested))
    results: list[Tested] = []
    for platform in tested:  # Also after a failure, since a release records each platform's run.
        own = replace(spec, platform=platform)
        done = await _run_in(job, project, platforms[platform], own, options, goal)
        results.append(done)
        if done.result.exit_code:
            summary.report(run, Event("warning", f"{test.address} failed for {platform}."))
    shown = next((done for done in results if done.result.exit_code), results[-1])
    runs = tuple(ran for done in results for ran in done.runs)
    return replace(shown, image=main.identity, runs=runs)


@rule(desc="Run a test in an image", level=LogLevel.DEBUG)
async def run_image_test(
    batch: ImageTestRequest.Batch[ImageTestFieldSet, Any], run: Run, goal: TestSubsystem
) -> TestResult:
    test = (await bridge.targets([batch.single_element.address]))[0]
    if await builds.left_out(run, test.address, await projects.image_of(test)):
        return TestResult.no_tests_found(test.address, goal.output)
    (tested,) = await bridge.test([TestJob(run, test)])
    reports = await bridge.snapshot(tested.result.output_digest)
    result = bridge.test_result(tested.result, test.address, goal.output, reports)
    if not tested.result.exit_code and not any(ran.passed for ran in tested.runs):
        # Pants has no word for a skipped test. This one it lists as neither passed nor failed.
        return replace(TestResult.no_tests_found(test.address, goal.output), xml_results=reports)
    return result


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageTestRequest.rules()]
