"""`test`: pytest or a command inside each image, with a pass kept under all that it rests on."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Literal

from pinwheel.cache.records import TestRecord
from pinwheel.commands import running
from pinwheel.context import tree
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import container_commands, containers
from pinwheel.engine.junit_reports import Report
from pinwheel.errors import InputError
from pinwheel.execute import (
    actions,
    image_tests,
    passes,
    pytest_configuration,
    pytest_inputs,
    pytest_wheels,
    sharing,
)
from pinwheel.execute.actions import QueryCache
from pinwheel.execute.image_tests import ImageTest
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Action, Progress, Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.project.project import Project

REPORT = "report.xml"
# pytest's status where a file has no case, or none that is selected.
_NO_TESTS_COLLECTED = 5
_RAN_ELSEWHERE = "Another machine ran this test, and has its output. --force runs it here.\n"

Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class TestResult:
    """One test file or command in one image."""

    test: str  # Its file, from the workspace; or its command.
    node: str
    digest: str  # Of the image.
    status: int  # pytest's, or the command's.
    output: str
    outcome: Outcome  # It is "skipped" where no case ran.
    cached: bool = False
    skipped_for_gpu: int = 0

    __test__ = False  # Or pytest would collect this class where a test imports it.

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


@dataclass(frozen=True)
class Tests:
    """The results of one run."""

    results: list[TestResult]
    events: Sequence[Event] = field(repr=False)

    __test__ = False

    @property
    def untested(self) -> list[str]:
        """The images in which no case of any test ran."""
        tested = {result.node for result in self.results if result.outcome != "skipped"}
        return sorted({result.node for result in self.results} - tested)

    @property
    def passed(self) -> bool:
        """Whether no test failed, and a case passed in each image."""
        outcomes = {result.outcome for result in self.results}
        return "passed" in outcomes and "failed" not in outcomes and not self.untested


def run_tests(
    project: Project,
    tests: Sequence[str | Path],
    *,
    files: Sequence[str | Path] = (),
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    network: bool = False,
    force: bool = False,
    progress: Progress = nullcontext,
) -> Tests:
    """Runs each test file in each image. A folder stands for the test files below it.

    A test gets pytest's configuration, its conftest.py files, the data in its folder, and `files`.
    """
    how = ImageTest("", args, env or {}, "", (), network, REPORT)
    return run_all([project], tests, (), files, how, force, progress)


def run_all(
    projects: Sequence[Project],
    tests: Sequence[str | Path],
    commands: Sequence[str],
    files: Sequence[str | Path],
    how: ImageTest,
    force: bool = False,
    progress: Progress = nullcontext,
) -> Tests:
    """Of `how`, only the args, the variables and the network count."""
    if not (tests or commands):
        raise InputError("there is no test to run.", "give a pytest file, or --command.")
    for command in commands:
        container_commands.check(command)
    workspace = projects[0].workspace.absolute()
    paths = [path for test in tests for path in _test_files(workspace, test)]
    inputs = {path: pytest_inputs.files_of(workspace, path) for path in paths}
    extra = [path for file in files for path in _below(workspace, file, ["*"])]
    wanted = {project: _tested_roots(project) for project in projects}
    nodes = {project: [root.node for root in roots] for project, roots in wanted.items()}
    scheduler = running.start_all(nodes, progress)
    devices = scheduler.settings.gpu_devices
    how = replace(how, gpus=containers.gpus(devices), devices=devices)
    cases = [(replace(how, args=[*how.args, path]), [*inputs[path], *extra]) for path in inputs]
    cases += [(replace(how, args=(), command=command), extra) for command in commands]
    results = scheduler.results(
        _RunTest(project, image, replace(test, platform=platform), its_files, force)
        for project, roots in wanted.items()
        for root in roots
        for platform, image in _images(scheduler, project, root).items()
        for test, its_files in cases
    )
    skipped = (Event("no GPU", f"{r.test} {r.node}", r.skipped_for_gpu) for r in results)
    return Tests(results, [*scheduler.events, *skipped])


def _tested_roots(project: Project) -> list[Root]:
    """A flavor's wheel stage holds files, and nothing to run a test."""
    wheels = {stage for flavor in project.recipe.flavors for stage in flavor.wheels}
    roots = project.roots(project.selected_flavors)
    return [root for root in roots if project.targets or root.stage not in wheels]


def _images(scheduler: Scheduler, project: Project, root: Root) -> dict[str, Root]:
    """By platform, which is empty where there is only one."""
    platforms = project.plan.nodes[root.node].platforms
    if not platforms:
        return {"": root}
    with scheduler.session("Listing platforms") as session:
        tested = image_tests.runnable(session, list(platforms))
    scheduler.events += image_tests.untested(
        project.label(Ref("stage", root.node)), platforms, tested
    )
    return {platform: replace(root, node=platforms[platform]) for platform in tested}


@dataclass(frozen=True, eq=False)
class _RunTest(Action[TestResult]):
    """Runs one test in one image, while that is pushed to the shared store."""

    project: Project
    root: Root
    test: ImageTest
    files: list[str]
    force: bool

    def run(self, scheduler: Scheduler) -> TestResult:
        project, node = self.project, self.root.node
        is_miss = Ref("stage", node) not in scheduler.result(QueryCache(project)).query.cached
        if is_miss and not self.test.command:
            scheduler.start(_FetchPytest())
        try:
            result = self._in_image(scheduler, actions.unsaved_result(scheduler, project, node))
        finally:
            actions.stage_result(scheduler, project, node)
        if result is None:
            image = actions.stage_result(scheduler, project, node, local=True)
            result = self._in_image(scheduler, image)
        if result is None:
            raise actions.removed(node)
        return result

    def _in_image(self, scheduler: Scheduler, image: Result) -> TestResult | None:
        labels = {"PINWHEEL_FLAVOR": FLAVOR, "PINWHEEL_ARCH": ARCH}
        env = {name: self.root.labels.get(axis, "") for name, axis in labels.items()}
        test = replace(self.test, image=image.identity, env={**env, **self.test.env})
        node = self.project.label(Ref("stage", self.root.node))
        with scheduler.job(f"Testing {_name(test)} in {node}") as session:
            return _run(scheduler, session, test, node, self.files, self.force)


@dataclass(frozen=True)
class _FetchPytest(Action[Path]):
    """It takes no slot, so that it is done while an image is built or pulled."""

    def run(self, scheduler: Scheduler) -> Path:
        with scheduler.session("Fetching pytest") as session:
            return pytest_wheels.folder(session)


def _name(test: ImageTest) -> str:
    return container_commands.describe(test.command) or test.args[-1]


def _run(
    scheduler: Scheduler,
    session: Session,
    test: ImageTest,
    node: str,
    files: list[str],
    force: bool,
) -> TestResult | None:
    """None if the image cannot be had."""
    with session.store.scratch() as scratch:
        (scratch / image_tests.SOURCES).mkdir()
        for file in files:  # The copy is what gets keyed, so an edit cannot come in between.
            (copy := scratch / image_tests.SOURCES / file).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes((session.settings.workspace / file).read_bytes())
            copy.chmod((session.settings.workspace / file).stat().st_mode)
        tree.normalise_modes(scratch)
        sources, lock = tree.tree_hash(scratch / image_tests.SOURCES), image_tests.PYTEST_LOCK
        key = digest("test record", asdict(test), sources, tree.file_sha256(lock))
        if not force and (record := passes.find(session, key)):
            return replace(_result(test, node, record), cached=True)
        fetching = None if test.command else scheduler.start(_FetchPytest())
        if not sharing.load(session, test.image):
            return None
        with (scratch / "output").open("a+", errors="replace") as output:
            pytest = fetching.result() if fetching else scratch
            status = image_tests.run_test(session, test, pytest, scratch, output)
            if status is None:
                return None
            output.seek(0)
            report_file = scratch / test.report
            report = Report.parse(report_file.read_bytes() if report_file.exists() else b"")
            outcome = _outcome(status, report)
            record = TestRecord(test.image, outcome, status, report.skipped_for_gpu, output.read())
    passes.save(session, key, record)
    return _result(test, node, record)


def _result(test: ImageTest, node: str, record: TestRecord) -> TestResult:
    return TestResult(
        test=_name(test),
        node=node,
        digest=test.image,
        status=record.status,
        output=_RAN_ELSEWHERE if record.output is None else record.output,
        outcome=record.outcome,
        skipped_for_gpu=record.skipped_for_gpu,
    )


def _outcome(status: int, report: Report) -> Outcome:
    if status == 0:
        return "skipped" if report.no_case_ran else "passed"
    # As when pytest is given a whole folder, one file with no selected case fails nothing.
    return "skipped" if status == _NO_TESTS_COLLECTED else "failed"


def _test_files(workspace: Path, given: str | Path) -> list[str]:
    """A file, or those that pytest would find in a folder."""
    path = Path(os.path.abspath(given))
    return _below(workspace, given, pytest_configuration.python_files(path))


def _below(workspace: Path, given: str | Path, globs: Sequence[str]) -> list[str]:
    """A file, or those in a folder that match. They are named from the workspace."""
    path, found = Path(os.path.abspath(given)), []
    if path.exists() and not path.is_relative_to(workspace):
        raise InputError(f"it lies outside {workspace}.", "move it there.", str(given))
    if path.is_file():
        return [str(path.relative_to(workspace))]
    if path.is_dir():
        folder = PurePosixPath(path.relative_to(workspace))
        files = pytest_inputs.files_below(
            workspace, folder, keeps=lambda below: below.name != "__pycache__"
        )
        found = [file for file in files if any(_matches(workspace / file, glob) for glob in globs)]
    if not found:
        cause = f"there is no {' and no '.join(globs)} here."
        raise InputError(cause, "check the path.", str(given))
    return found


def _matches(file: Path, glob: str) -> bool:
    """As pytest matches `python_files`."""
    return fnmatch(str(file), f"*/{glob}") if "/" in glob else fnmatch(file.name, glob)
