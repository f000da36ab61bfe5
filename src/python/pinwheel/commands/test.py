"""`test`: pytest or a command inside each image, with a pass kept under all that it rests on."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pinwheel import disk
from pinwheel.commands import startup
from pinwheel.engine import container_commands
from pinwheel.errors import InputError
from pinwheel.execute import image_tests
from pinwheel.execute.calls import call
from pinwheel.execute.image_test_runs import RunTest, TestResult
from pinwheel.execute.scheduler import Progress, Scheduler, no_progress
from pinwheel.execute.summary import Event
from pinwheel.settings.verbs import TestSettings
from pinwheel.workspace import declared_targets, pytest_configuration, pytest_inputs, selection
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import ImageTarget, TestSpec, TestTarget, nodes_of

__all__ = [
    "GivenTests",
    "TestResult",
    "Tests",
    "run_tests",
    "test",
    "watchable_files",
    "write_junit",
]

_Test = TypeVar("_Test", bound=TestSpec)


@dataclass(frozen=True)
class Tests:
    """The results of one run."""

    __test__ = False  # Or pytest would collect this class where a test imports it.

    results: list[TestResult]
    events: Sequence[Event] = field(repr=False)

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


def test(scheduler: Scheduler, targets: Sequence[TestTarget]) -> list[TestResult]:
    """Runs each test, once for each platform of its image that can run here."""
    runs = [run for target in targets for run in _runs_of(scheduler, target)]
    results = scheduler.results(runs)
    for result in results:
        subject = f"{result.test} {result.node}"
        scheduler.events.append(Event("no GPU", subject, result.skipped_for_gpu))
    return results


def _runs_of(scheduler: Scheduler, target: TestTarget) -> list[RunTest]:
    platforms = target.project.plan.nodes[target.node].platforms
    if not platforms:
        return [RunTest(target, target.node)]
    with scheduler.session("Listing platforms") as session:
        tested = image_tests.runnable(session, target.arch, list(platforms))
    scheduler.events += image_tests.untested(target.image, platforms, tested)
    return [RunTest(target, platforms[platform], platform) for platform in tested]


@dataclass(frozen=True)
class GivenTests:
    """Tests that flags describe, in place of a BUILD file. Each runs in every selected image."""

    paths: Sequence[str | Path] = ()  # A folder stands for the test files below it.
    commands: Sequence[str] = ()
    files: Sequence[str | Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    timeout: float | None = None
    needs: Mapping[str, Any] = field(default_factory=dict)  # The fields of `Needs` that are given.

    def or_declared(self, projects: Sequence[Project]) -> list[TestTarget]:
        """These tests; or if they name none, those that BUILD files declare."""
        if self.paths or self.commands:
            roots = {project: selection.image_roots(project) for project in projects}
            return self.in_images(
                [one for pair in roots.items() for one in selection.images_of(*pair)]
            )
        found = selection.selected(declared_targets.read(projects).targets).tests
        if not found:
            fix = "name a pytest file or a command, or declare an `image_test` in a BUILD file."
            raise InputError("there is no test to run.", fix)
        return self.applied_to(found)

    def in_images(self, images: Sequence[ImageTarget]) -> list[TestTarget]:
        """A target for each of these tests in each image."""
        if not images:
            return []
        specs = self.specs(images[0].project.workspace.absolute())
        return [
            TestTarget(
                *(name, image.project, image.node, image.flavor, image.arch),
                image=image.address,
                **vars(spec),
            )
            for image in {(one.project, one.node): one for one in images}.values()
            for name, spec in specs.items()
        ]

    def specs(self, workspace: Path) -> dict[str, TestSpec]:
        """These tests, by their names."""
        for command in self.commands:
            container_commands.check(command)
        sources = [one for path in self.paths for one in _test_files(workspace, path)]
        for source in sources:
            pytest_configuration.check_is_inside(workspace, source)
        found = {source: TestSpec(source=source) for source in sources}
        found.update((command, TestSpec(command=command)) for command in self.commands)
        return dict(zip(found, self._applied([*found.values()], workspace)))

    def applied_to(self, targets: Sequence[TestTarget]) -> list[TestTarget]:
        """Adds the files, variables, network, time limit and other needs of the flags."""
        return self._applied(targets, targets[0].project.workspace.absolute()) if targets else []

    def _applied(self, tests: Sequence[_Test], workspace: Path) -> list[_Test]:
        files = [file for path in self.files for file in _below(workspace, path, ["*"])]
        return [
            replace(
                one,
                files=[*one.files, *files],
                env={**one.env, **self.env},
                network=one.network or self.network,
                timeout=self.timeout or one.timeout,
                needs=one.needs.changed(self.needs),
            )
            for one in tests
        ]


def run_tests(
    project: Project,
    tests: Sequence[str | Path],
    *,
    files: Sequence[str | Path] = (),
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    network: bool = False,
    force: bool = False,
    timeout: float | None = None,
    progress: Progress = no_progress,
) -> Tests:
    """Runs each test file in each image. A folder stands for the test files below it.

    A test gets pytest's configuration, its conftest.py files, the data in its folder, and `files`.
    """
    targets = GivenTests(tests, (), files, env or {}, network, timeout).or_declared([project])
    settings = startup.settings_of([project], TestSettings, {"args": args, "force": force})
    scheduler = startup.start(nodes_of(targets) or {project: []}, progress, tests=settings)
    return Tests(scheduler.result(call(test, targets)), scheduler.events)


def watchable_files(target: TestTarget) -> list[str]:
    """The files that come with a test, less links, and names that would be taken for globs."""
    root = target.project.workspace.resolve()
    paths = pytest_inputs.files_of(root, target.source) if target.source else []
    plain = (path for path in paths if path.isprintable() and not re.search(r"[*?[\]!\\]", path))
    return [path for path in plain if (root / path).resolve() == root / path]


def write_junit(results: Sequence[TestResult], folder: Path) -> None:
    """Writes a report for each result, named after its test and its image."""
    names = Counter[str]()
    for result in results:
        name = re.sub(r"[^\w.+-]+", "_", f"{result.test}.{result.node}").strip("._")[:200]
        names[name] += 1
        number = f".{names[name]}" if names[name] > 1 else ""
        disk.write_atomically(folder / f"{name}{number}.xml", result.junit.encode(), 0o644)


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
    """Whether a file matches a glob, as pytest matches `python_files`."""
    return fnmatch(str(file), f"*/{glob}") if "/" in glob else fnmatch(file.name, glob)
