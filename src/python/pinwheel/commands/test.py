"""`test`: pytest or a command inside each image, with a pass kept under all that it rests on."""

from __future__ import annotations

import fnmatch
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pinwheel.builds import image_tests, pytest_wheels, scheduler
from pinwheel.builds.image_tests import ImageTest
from pinwheel.builds.scheduler import Job, Steps
from pinwheel.builds.session import Session
from pinwheel.builds.summary import Event
from pinwheel.builds.thread_driver import Progress, ThreadDriver
from pinwheel.commands import running
from pinwheel.context import tree
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.project.project import Project

REPORT = "report.xml"


@dataclass(frozen=True)
class TestResult:
    test: str  # Its file, from the workspace; or its command.
    node: str
    digest: str  # Of the image.
    status: int  # pytest's, or the command's.
    output: str
    cached: bool = False
    skipped_for_gpu: int = 0

    __test__ = False  # Or pytest would collect this class where a test imports it.

    @property
    def passed(self) -> bool:
        return self.status == 0


@dataclass(frozen=True)
class Tests:
    results: list[TestResult]
    events: Sequence[Event] = field(repr=False)

    __test__ = False

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)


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

    A test sees its conftest.py files, the Python files beside it that are not tests, and `files`.
    """
    how = ImageTest("", args, env or {}, "", (), network, REPORT)
    return run_all([project], tests, (), files, how, force, progress)


def run_all(
    projects: Sequence[Project],
    tests: Sequence[str | Path],
    commands: Sequence[Sequence[str]],
    files: Sequence[str | Path],
    how: ImageTest,
    force: bool = False,
    progress: Progress = nullcontext,
) -> Tests:
    """Of `how`, only the args, the variables and the network count."""
    workspace = projects[0].workspace.absolute()
    paths = [path for test in tests for path in _below(workspace, test, "test_*.py", "*_test.py")]
    extra = [path for file in files for path in _below(workspace, file, "*")]
    wanted = {project: _tested_roots(project) for project in projects}
    nodes = {project: [root.node for root in roots] for project, roots in wanted.items()}
    driver = running.start_all(nodes, progress, needs_index=bool(paths))
    how = replace(how, gpus=driver.scheduler.query.gpus, devices=driver.settings.gpu_devices)
    cases = [
        (replace(how, args=[*how.args, path]), [*_files_of(workspace, path), *extra])
        for path in dict.fromkeys(paths)
    ]
    cases += [(replace(how, args=(), command=command), extra) for command in commands]
    results = driver.run_in(
        (project, _test(project, image, replace(test, platform=platform), its_files, force))
        for project, roots in wanted.items()
        for root in roots
        for platform, image in _images(driver, project, root).items()
        for test, its_files in cases
    )
    skipped = (Event("no GPU", f"{r.test} {r.node}", r.skipped_for_gpu) for r in results)
    return Tests(results, [*driver.events, *skipped])


def _tested_roots(project: Project) -> list[Root]:
    """A flavor's wheel stage holds files, and nothing to run a test."""
    wheels = {stage for flavor in project.recipe.flavors for stage in flavor.wheels}
    roots = project.roots(project.selected_flavors)
    return [root for root in roots if project.targets or root.stage not in wheels]


def _images(driver: ThreadDriver, project: Project, root: Root) -> dict[str, Root]:
    """By platform, which is empty where there is only one."""
    platforms = project.plan.nodes[root.node].platforms
    if not platforms:
        return {"": root}
    tested = driver.call(image_tests.runnable, list(platforms))
    driver.events += image_tests.untested(project.label(Ref("stage", root.node)), platforms, tested)
    return {platform: replace(root, node=platforms[platform]) for platform in tested}


def _test(
    project: Project, root: Root, test: ImageTest, files: list[str], force: bool
) -> Steps[TestResult]:
    labels = {"PINWHEEL_FLAVOR": FLAVOR, "PINWHEEL_ARCH": ARCH}
    env = {**{name: root.labels.get(axis, "") for name, axis in labels.items()}, **test.env}
    node = project.label(Ref("stage", root.node))
    for local in (False, True):
        image = yield from scheduler.stage_result(root.node, local)
        own = replace(test, image=image.identity, env=env)
        result: TestResult | None
        result = yield Job(f"Testing {_name(test)} in {node}", _run, (own, node, files, force))
        if result:
            return result
    raise scheduler.removed(root.node)


def _name(test: ImageTest) -> str:
    return shlex.join(test.command) or test.args[-1]


def _run(
    session: Session, test: ImageTest, node: str, files: list[str], force: bool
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
        key = digest("test", asdict(test), sources, tree.file_sha256(lock))
        if not force and (record := session.store.get("test", key)):
            return replace(TestResult(**record), node=node, cached=True)
        with (scratch / "output").open("a+", errors="replace") as output:
            pytest = scratch if test.command else pytest_wheels.folder(session)
            status = image_tests.run_test(session, test, pytest, scratch, output)
            if status is None:
                return None
            output.seek(0)
            report = scratch / test.report
            skipped = image_tests.skipped_for_gpu(report.read_bytes()) if report.exists() else 0
            result = TestResult(
                _name(test), node, test.image, status, output.read(), False, skipped
            )
    # An empty record takes the place of an earlier pass.
    session.store.put("test", key, asdict(result) if result.passed else {})
    return result


def _below(workspace: Path, given: str | Path, *patterns: str) -> Iterator[str]:
    """A file, or those in a folder that match. They are named from the workspace."""
    path = Path(os.path.abspath(given))
    found = [path] if path.is_file() else sorted(p for glob in patterns for p in path.rglob(glob))
    found = [one for one in found if one.is_file() and "__pycache__" not in one.parts]
    if not found:
        raise InputError(
            f"there is no {' and no '.join(patterns)} here.", "check the path.", str(given)
        )
    if not path.is_relative_to(workspace):
        raise InputError(f"it lies outside {workspace}.", "move it there.", str(given))
    return (str(one.relative_to(workspace)) for one in found)


def _files_of(workspace: Path, test: str) -> list[str]:
    beside = (str(path.relative_to(workspace)) for path in (workspace / test).parent.glob("*.py"))
    helpers = (name for name in beside if not _is_test(name))
    names = {test, *helpers, *image_tests.conftests_of(test)}
    return sorted(name for name in names if (workspace / name).is_file())


def _is_test(path: str) -> bool:
    return any(fnmatch.fnmatch(os.path.basename(path), glob) for glob in ("test_*", "*_test.py"))
