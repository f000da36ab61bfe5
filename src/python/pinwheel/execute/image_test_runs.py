"""The action that runs an image test, or finds its pass in a store."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Literal

from pinwheel.cache.records import TestRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import container_commands, junit_reports
from pinwheel.engine.hardware import Hardware
from pinwheel.engine.junit_reports import Report
from pinwheel.execute import actions, host_choice, image_tests, passes, pytest_wheels
from pinwheel.execute.image_tests import ImageTest
from pinwheel.execute.run_graph import QueryCache
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.sources.context import tree
from pinwheel.workspace import pytest_inputs
from pinwheel.workspace.targets import TestSpec, TestTarget

TIMED_OUT = 124  # The status of a test whose time ran out, as from timeout(1).
_MOST_SHOWN, _MOST_STORED = 8 << 20, 256 << 10  # In bytes, of a test's output and of its report.
_RAN_ELSEWHERE = "Another machine ran this test, and has its output.\n"

Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class TestResult:
    """One test file or command in one image."""

    __test__ = False  # Or pytest would collect this class where a test imports it.

    test: str  # Its address; or else its file, from the workspace, or its command.
    node: str
    digest: str  # Of the image.
    status: int  # pytest's, or the command's.
    output: str
    outcome: Outcome  # It is "skipped" where no case ran.
    cached: bool
    seconds: float
    platform: str  # Where the image is one of several.
    gpus: str
    report: Report
    junit: str = field(repr=False)

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def skipped_for_gpu(self) -> int:
        return self.report.skipped_for_gpu


@dataclass(frozen=True, eq=False)
class RunTest(Action[TestResult]):
    """Runs one test in one image, while that is pushed to the shared store."""

    target: TestTarget
    node: str
    platform: str = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunTest) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        """What makes two actions one test. `pants test publish` asks for a test twice."""
        target = self.target
        return id(target.project.plan), self.node, target.address, target.flavor, target.arch

    def run(self, scheduler: Scheduler) -> TestResult:
        project, node = self.target.project, self.node
        is_miss = Ref("stage", node) not in scheduler.result(QueryCache(project)).query.cached
        if is_miss and not self.target.command:
            scheduler.start(_FetchPytest())
        try:
            image = actions.unsaved_result(scheduler, project, node)
            # Another host pulls the image, so the push comes first.
            if host_choice.urls_for(scheduler.settings, self.target.arch):
                image = actions.stage_result(scheduler, project, node)
            result = self._in_image(scheduler, image.identity)
        finally:
            actions.stage_result(scheduler, project, node)
        if result is None:
            image = actions.stage_result(scheduler, project, node, local=True)
            result = self._in_image(scheduler, image.identity)
        if result is None:
            raise actions.removed(node)
        return result

    def _in_image(self, scheduler: Scheduler, image_id: str) -> TestResult | None:
        target = self.target
        label = target.project.label(Ref("stage", self.node))
        bring = partial(host_choice.bring_built, image_id)
        image = TestedImage(image_id, label, target.flavor, target.arch, self.platform, bring)
        return result_of(scheduler, target.address, target, image)


@dataclass(frozen=True)
class TestedImage:
    """The image that a test runs in."""

    __test__ = False  # Or pytest would collect this class where a test imports it.

    digest: str
    label: str
    flavor: str
    arch: str
    platform: str  # Where it is one of several.
    bring: host_choice.Bring


def result_of(
    scheduler: Scheduler, name: str, spec: TestSpec, image: TestedImage
) -> TestResult | None:
    """A test's pass from a store, or else a run of it. None if the image cannot be had."""
    settings, workspace = scheduler.settings, scheduler.settings.workspace
    own = pytest_inputs.files_of(workspace, spec.source) if spec.source else []
    files = sorted({*own, *spec.files})

    def stored_pass(session: Session, test: ImageTest) -> TestResult | None:
        record = (
            None if settings.tests.force else passes.find(session, _key(test, workspace, files))
        )
        if record and record.seconds <= (spec.timeout or record.seconds):
            return _result(name, spec, image, test, record, cached=True)
        return None

    expected = host_choice.expected(settings, image.arch, spec.needs)
    likely = _described(settings, spec, image, expected) if expected else None
    with scheduler.session(f"Looking for a pass of {name}") as session:
        if likely and (result := stored_pass(session, likely)):
            return result
    pytest = None if spec.command else scheduler.start(_FetchPytest())
    description = f"Testing {name} in {image.label}"
    with scheduler.job(description, kind="test") as session, session.store.scratch() as folder:
        hosts = host_choice.choose(session, image.arch, spec.needs, image.digest, image.bring)
        if hosts is None:
            return None
        test = _described(settings, spec, image, [host.hardware for host in hosts])
        if test != likely and (result := stored_pass(session, test)):
            return result
        # The copy is what gets keyed, so an edit cannot come in between.
        key = _key(test, _copied(workspace, files, folder / image_tests.SOURCES), files)
        run = image_tests.Run(
            session, test, pytest.result() if pytest else folder, folder, spec.timeout
        )
        with (folder / "output").open("a+", errors="replace") as output:
            started = time.monotonic()
            try:
                status = run.on(hosts, output)
            except subprocess.TimeoutExpired:
                print(f"\nIt ran out of time, after {spec.timeout:g} seconds.", file=output)
                status = TIMED_OUT
            record = _record(image.digest, status, time.monotonic() - started, folder, output)
        passes.save(session, key, _for_the_store(record, folder))
    return _result(name, spec, image, test, record, cached=False)


def _described(
    settings: RunSettings, spec: TestSpec, image: TestedImage, machines: Sequence[Hardware]
) -> ImageTest:
    """With too few hosts it gets no GPU, or its `gpu` cases would pass for a test between nodes."""
    gpus = [machine.names_for(image.arch) for machine in machines]
    return ImageTest(
        image=image.digest,
        args=[*settings.tests.args, spec.source] if spec.source else [],
        env={"PINWHEEL_FLAVOR": image.flavor, "PINWHEEL_ARCH": image.arch, **spec.env},
        gpus=",".join(sorted({*gpus})) if all(gpus) and len(gpus) == spec.needs.hosts else "",
        devices=settings.tests.gpu_devices,
        network=spec.network,
        command=spec.command,
        platform=image.platform,
        needs=spec.needs,
        has_rdma=spec.needs.rdma and all(machine.has_rdma for machine in machines),
        host_count=len(machines),
    )


def _result(
    name: str, spec: TestSpec, image: TestedImage, test: ImageTest, record: TestRecord, cached: bool
) -> TestResult:
    case = container_commands.describe(spec.command) or spec.source
    return TestResult(
        test=name,
        node=image.label,
        digest=image.digest,
        status=record.status,
        output=_RAN_ELSEWHERE if record.output is None else record.output,
        outcome=record.outcome,
        cached=cached,
        seconds=record.seconds,
        platform=image.platform,
        gpus=test.gpus,
        report=Report(**record.report),
        junit=record.junit or junit_reports.of_one_case(case, record.outcome, record.status),
    )


@dataclass(frozen=True)
class _FetchPytest(Action[Path]):
    """Fetches pytest. It takes no slot, so that it is done while an image is built or pulled."""

    def run(self, scheduler: Scheduler) -> Path:
        with scheduler.session("Fetching pytest") as session:
            return pytest_wheels.folder(session)


def _key(test: ImageTest, root: Path, files: Sequence[str]) -> str:
    """The part of a test's key that is not its image.

    Of a file's mode, only whether it can be run counts, as in git.
    """
    entries = {
        file: [tree.file_sha256(root / file), bool((root / file).stat().st_mode & stat.S_IXUSR)]
        for file in files
    }
    described = asdict(replace(test, needs=test.needs.keyed))
    return digest("test record", described, entries, tree.file_sha256(image_tests.PYTEST_LOCK))


def _copied(root: Path, files: Sequence[str], copy: Path) -> Path:
    copy.mkdir()
    for file in files:
        (copy / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / file, copy / file)
    tree.normalise_modes(copy)
    return copy


def _record(
    image_id: str, status: int, seconds: float, folder: Path, output: IO[str]
) -> TestRecord:
    output.flush()
    file = folder / image_tests.REPORT
    junit = file.read_bytes() if file.exists() else b""
    report = Report.parse(junit)
    outcome: Outcome = "failed"
    # As when pytest is given a whole folder, one file with no selected case fails nothing.
    if status == image_tests.NO_TESTS_COLLECTED or (status == 0 and report.no_case_ran):
        outcome = "skipped"
    elif status == 0:
        outcome = "passed"
    return TestRecord(
        tested=image_id,
        outcome=outcome,
        status=status,
        seconds=seconds,
        report=asdict(report),
        output=_both_ends(folder / "output", _MOST_SHOWN),
        junit=junit.decode(errors="replace"),
    )


def _for_the_store(record: TestRecord, folder: Path) -> TestRecord:
    """A failure is never served, so what it printed is not kept."""
    if record.outcome == "failed":
        return replace(record, output=None, junit=None)
    junit = record.junit if len(record.junit or "") <= _MOST_STORED else None
    return replace(record, output=_both_ends(folder / "output", _MOST_STORED), junit=junit)


def _both_ends(path: Path, most: int) -> str:
    """A file's text, without its middle if it has more than `most` bytes."""
    with path.open("rb") as file:
        data, left_out = file.read(most), path.stat().st_size - most
        if left_out > 0:
            file.seek(-(most // 2), os.SEEK_END)
            data = b"%b\n[%d bytes are left out]\n%b" % (data[: most // 2], left_out, file.read())
    return data.decode(errors="replace")
