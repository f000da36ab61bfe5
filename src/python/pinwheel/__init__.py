"""Dockerfile stages, source pins, wheels and image tests as cached nodes of one graph.

These names are the API, which docs/api.md shows in use. The modules below may change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from pinwheel.errors import BuildError, InputError, PinwheelError

if TYPE_CHECKING:
    from pinwheel.commands.build import Build, build, publish
    from pinwheel.commands.plan import keys, plan
    from pinwheel.commands.test import Tests, run_tests
    from pinwheel.wheels.audit import audit
    from pinwheel.wheels.retag import retag
    from pinwheel.workspace.project import Project

__version__ = "0.1.0"
__all__ = [
    "Build",
    "BuildError",
    "InputError",
    "PinwheelError",
    "Project",
    "Tests",
    "audit",
    "build",
    "keys",
    "plan",
    "publish",
    "retag",
    "run_tests",
]

# Each is imported on its first use, since every job and every command imports this file.
_HOMES = {
    **dict.fromkeys(("plan", "keys"), "commands.plan"),
    **dict.fromkeys(("build", "publish", "Build"), "commands.build"),
    **dict.fromkeys(("run_tests", "Tests"), "commands.test"),
    "Project": "workspace.project",
    "retag": "wheels.retag",
    "audit": "wheels.audit",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pinwheel' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pinwheel.{_HOMES[name]}"), name)
