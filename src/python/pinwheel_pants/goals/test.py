"""`test`: pytest inside an image, cached by Pants under the image's digest."""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pants.backend.python.target_types import PexLayout
from pants.backend.python.util_rules.pex import PexRequest
from pants.backend.python.util_rules.pex_environment import PythonExecutable
from pants.core.goals.test import TestExtraEnv, TestFieldSet, TestRequest, TestResult, TestSubsystem
from pants.core.util_rules.source_files import SourceFilesRequest
from pants.engine.fs import Digest, FileContent, PathGlobs
from pants.engine.process import Process, ProcessCacheScope
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import SourcesField, Target
from pants.engine.unions import UnionRule
from pants.util.logging import LogLevel

import pinwheel
from pinwheel.release import image_tests
from pinwheel.release.summary import Event
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Report, Run, Runner
from pinwheel_pants.subsystems import ImageTests
from pinwheel_pants.util_rules import builds, projects


@dataclass(frozen=True)
class ImageTestFieldSet(TestFieldSet):
    required_fields = (types.ImageTestSourceField,)

    sources: types.ImageTestSourceField


class ImageTestRequest(TestRequest):
    tool_subsystem = ImageTests  # type: ignore[assignment]
    field_set_type = ImageTestFieldSet


async def _sources(test: Target) -> Digest:
    ours = (types.DockerfileStage, types.SourcePin)
    closure = (await bridge.transitive_targets([test.address])).closure
    fields = [target.get(SourcesField) for target in closure if not isinstance(target, ours)]
    files = await bridge.source_files(SourceFilesRequest(fields))
    folder = posixpath.dirname(test[types.ImageTestSourceField].file_path)
    conftest = await bridge.glob_digest(PathGlobs([posixpath.join(folder, "conftest.py")]))
    merged = await bridge.merge_digests([files.snapshot.digest, conftest])
    return await bridge.add_prefix(merged, image_tests.SOURCES)


@rule
async def prepare_runner() -> Runner:
    lock = Path(__file__).with_name("pytest_lock.txt")
    request = PexRequest(
        output_filename=image_tests.PEX,
        internal_only=False,
        layout=PexLayout.LOOSE,
        python=PythonExecutable(sys.executable),
        additional_inputs=await bridge.create_digest([FileContent(lock.name, lock.read_bytes())]),
        additional_args=("--requirement", lock.name, "--no-transitive", "--no-build"),
        description="Building the pytest PEX for image tests",
    )
    # As an input, the runner's code is part of a test's key, and its place on disk is not.
    root = Path(pinwheel.__file__).parents[1]
    files = sorted(root.glob("pinwheel/**/*.py"))
    library = (FileContent(str(file.relative_to(root)), file.read_bytes()) for file in files)
    pex = await bridge.remove_prefix((await bridge.pex(request)).digest, image_tests.PEX)
    return Runner(pex, await bridge.create_digest(library))


@rule(desc="Run pytest in an image", level=LogLevel.DEBUG)
async def run_image_test(
    batch: ImageTestRequest.Batch[ImageTestFieldSet, Any],
    run: Run,
    options: ImageTests,
    goal: TestSubsystem,
    goal_env: TestExtraEnv,
) -> TestResult:
    test = (await bridge.targets([batch.single_element.address]))[0]
    subject = await projects.image_of(test)
    if await builds.left_out(run, test.address, subject):
        return TestResult.no_tests_found(test.address, goal.output)
    image, found = await builds.build_image(run, subject)
    labels = {"PINWHEEL_FLAVOR": types.FlavorField, "PINWHEEL_ARCH": types.ArchField}
    spec = image_tests.ImageTest(
        engine=found.engine,
        image=image.identity,
        args=[*options.args, test[types.ImageTestSourceField].file_path],
        env={
            **{name: subject.get(field).value or "" for name, field in labels.items()},
            **goal_env.env,
            **await bridge.environment(test[types.ImageTestEnvField].sorted()),
        },
        gpus=found.gpus,
        devices=options.gpu_devices,
        network=test[types.NetworkField].value,
        report=f"{test.address.path_safe_spec}.xml",
    )
    runner = await bridge.runner()
    reaching_docker = {k: v for k, v in run.env.items() if k == "HOME" or k.startswith("DOCKER_")}
    process = Process(
        [sys.executable, "-B", "-s", *spec.argv()],
        description=f"Run {test.address}",
        level=LogLevel.DEBUG,
        input_digest=await _sources(test),
        immutable_input_digests={"library": runner.library, image_tests.PEX: runner.pex},
        env={**reaching_docker, "PYTHONPATH": "library"},
        output_files=[spec.report],
        timeout_seconds=test[types.ImageTestTimeoutField].calculate_from_global_options(goal),
        cache_scope=ProcessCacheScope.PER_SESSION if goal.force else ProcessCacheScope.SUCCESSFUL,
    )
    result = await bridge.execute(process)
    for report in await bridge.digest_contents(result.output_digest):
        event = Event("no GPU", test.address.spec, image_tests.skipped_for_gpu(report.content))
        await bridge.report([Report(run, event)])
    return TestResult.from_fallible_process_result(
        result, test.address, goal.output, xml_results=await bridge.snapshot(result.output_digest)
    )


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageTestRequest.rules()]
