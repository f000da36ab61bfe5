"""The files of a checkout that go into the container with a pytest file, and into its key.

They are what pytest looks for above the file, and the helpers and data in the file's folder.
Paths are from the workspace's root.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pinwheel.errors import InputError
from pinwheel.sources.git.command import run_git
from pinwheel.workspace import pytest_configuration
from pinwheel.workspace.targets import TEST_FILES

# pytest looks for these in each folder above a test. A setup.py can mark its root folder.
SEARCHED_NAMES = ("conftest.py", "setup.py", *pytest_configuration.FILE_NAMES)
_NEVER_DATA = (*TEST_FILES, "__pycache__", ".pytest_cache", ".git")
# Beside a test, these describe its image. An edit that leaves the image as it is keeps the pass.
_BUILD_FILES = ("BUILD", "pants.toml", "Dockerfile", "*.Dockerfile", "*Dockerfile.lock")


def conftests_of(test: str) -> list[str]:
    """Where pytest looks for the conftest.py files of a test, from the workspace's root down."""
    return [str(folder / "conftest.py") for folder in reversed(PurePosixPath(test).parents)]


def files_of(workspace: Path, test: str) -> list[str]:
    """The test and all the files that come with it."""
    pytest_configuration.check_is_inside(workspace, test)
    data = _DataFolder(workspace, test)
    searched = (path for path in _searched_paths(workspace, test) if (workspace / path).is_file())
    return sorted({test, *searched, *data.walk()})


def inputs_among(workspace: Path, test: str, paths: Iterable[str]) -> list[str]:
    """The paths, among those given, that come with the test, or did until they were deleted."""
    data, searched = _DataFolder(workspace, test), {test, *_searched_paths(workspace, test)}
    return [path for path in paths if path in searched or data.holds(PurePosixPath(path))]


def may_be_input(test: str, path: str) -> bool:
    """Whether `inputs_among` could give a path.

    It goes by the names alone, so it may say yes to more.
    """
    file, folders = PurePosixPath(path), PurePosixPath(test).parents
    if path == test or (file.name in SEARCHED_NAMES and file.parent in folders):
        return True
    is_pin_of_project = file.name == "pin.toml" and folders[0] == PurePosixPath()
    return _is_data_by_name(folders[0], file) and not is_pin_of_project


def files_below(
    workspace: Path, folder: PurePosixPath, keeps: Callable[[PurePosixPath], bool]
) -> Iterator[str]:
    """The files in a folder and its subfolders, without the paths that `keeps` declines.

    Links are followed, since what they point to would not be in the container.
    """
    for name in sorted(os.listdir(workspace / folder)):
        path, on_disk = folder / name, workspace / folder / name
        if not keeps(path):
            continue
        if os.path.isfile(on_disk):
            yield str(path)
        elif os.path.isdir(on_disk):
            is_loop = any(on_disk.samefile(workspace / above) for above in path.parents)
            if not is_loop:
                yield from files_below(workspace, path, keeps)
        elif on_disk.is_symlink() and not name.startswith("."):  # Editors lock files with those.
            cause = "this link among a test's files leads nowhere."
            raise InputError(cause, "correct it, or remove it.", str(path))


def _searched_paths(workspace: Path, test: str) -> Iterator[str]:
    yield from conftests_of(test)
    for folder in PurePosixPath(test).parents:
        yield from (str(folder / name) for name in SEARCHED_NAMES)
        if (workspace / folder / "pytest.ini").is_file():  # It always ends pytest's search.
            return


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_data_by_name(folder: PurePosixPath, path: PurePosixPath) -> bool:
    if folder not in path.parents or (path.parent == folder and _matches(path.name, _BUILD_FILES)):
        return False
    return not any(_matches(name, _NEVER_DATA) for name in path.relative_to(folder).parts)


class _DataFolder:
    """A test's folder, and which of the things below it are the test's data."""

    def __init__(self, workspace: Path, test: str) -> None:
        self._workspace, self._folder = workspace, PurePosixPath(test).parent
        self._is_project_root = self._folder == PurePosixPath() or self._has(
            self._folder, "pyproject.toml", "setup.py"
        )
        self._ignored = self._ignored_by_git() if self._is_project_root else set()

    def holds(self, path: PurePosixPath) -> bool:
        if not _is_data_by_name(self._folder, path):
            return False
        below = [step for step in (path, *path.parents) if self._folder in step.parents]
        return not any(map(self._is_left_out, below))

    def walk(self) -> Iterator[str]:
        return files_below(
            self._workspace,
            self._folder,
            keeps=lambda path: _is_data_by_name(self._folder, path) and not self._is_left_out(path),
        )

    def _is_left_out(self, path: PurePosixPath) -> bool:
        if self._has(path, "pyvenv.cfg"):
            return True
        if not self._is_project_root:
            return False
        # A project's root also holds its outputs, its other packages and pins, and its source
        # code, which Python would import in place of the image's.
        is_at_top = path.parent == self._folder
        return (
            path in self._ignored
            or self._has(path, "BUILD", "pin.toml")
            or (is_at_top and (path.name == "dist" or path.name.startswith(".")))
            or (is_at_top and self._has(path, "__init__.py"))
        )

    def _has(self, folder: PurePosixPath, *names: str) -> bool:
        return any(os.path.isfile(self._workspace / folder / name) for name in names)

    def _ignored_by_git(self) -> set[PurePosixPath]:
        """The paths that git ignores. Empty outside a git repository."""
        flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        listed = run_git("-C", self._workspace / self._folder, "ls-files", *flags).stdout
        return {self._folder / name for name in os.fsdecode(listed).split("\0") if name}
