"""What must be known of pytest's configuration before pytest starts: its place and its tests."""

from __future__ import annotations

import configparser
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from pinwheel.errors import InputError
from pinwheel.workspace.targets import TEST_FILES

# In each folder, pytest takes the first of these that has a section for it.
FILE_NAMES = ("pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def check_is_inside(workspace: Path, test: str) -> None:
    """Refuses a test whose configuration is above the workspace, and so cannot come with it."""
    file, _ = _nearest((workspace.absolute() / test).parent)
    if file and not file.is_relative_to(workspace.absolute()):
        raise InputError(
            f"pytest would configure {test} by this file, which is outside {workspace}.",
            "put a pytest.ini with the settings that the test needs in the workspace.",
            str(file),
        )


def python_files(folder: Path) -> Sequence[str]:
    """The globs by which pytest finds the test files of a folder."""
    _, settings = _nearest(folder)
    globs = settings.get("python_files", TEST_FILES)
    return shlex.split(globs) if isinstance(globs, str) else [str(glob) for glob in globs]


def _nearest(folder: Path) -> tuple[Path | None, Mapping[str, Any]]:
    """The file that configures the tests of a folder, and its settings."""
    for file in (above / name for above in (folder, *folder.parents) for name in FILE_NAMES):
        if os.path.isfile(file) and (settings := _settings_in(file)) is not None:
            return file, settings
    return None, {}


def _settings_in(file: Path) -> Mapping[str, Any] | None:
    """A file's settings for pytest. None if it has no section for them."""
    text = file.read_text(encoding="utf-8", errors="replace")
    try:
        if file.suffix == ".toml":
            table = tomlkit.parse(text).unwrap().get("tool", {}).get("pytest", {})
            return dict(table["ini_options"]) if "ini_options" in table else None
        sections = configparser.ConfigParser(interpolation=None, strict=False)
        sections.read_string(text, source=file.name)
    except (ValueError, configparser.Error) as error:
        cause = f"pytest looks here for its configuration, and it cannot be read: {error}"
        raise InputError(cause, "correct it.", str(file)) from None
    section = "tool:pytest" if file.suffix == ".cfg" else "pytest"
    if section in sections:
        return dict(sections[section])
    return {} if file.name == "pytest.ini" else None
