"""`run`: the command line that starts a container of a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinwheel.engine import container_commands, containers
from pinwheel.engine.container_commands import check
from pinwheel.execute.actions import QueryCache, local_result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.workspace.project import Project

__all__ = ["Container", "check", "container"]


@dataclass(frozen=True)
class Container:
    """How to start a container."""

    argv: list[str]
    env: Mapping[str, str]  # To be added to the caller's.


def container(
    scheduler: Scheduler, project: Project, node: str, command: str | Sequence[str]
) -> Container:
    """Builds the stage. Without a `command`, its container opens a shell.

    A list is left for the caller to append, as Pants does.
    """
    image = local_result(scheduler, project, node).identity
    engine = scheduler.result(QueryCache(project)).query.engine
    devices = scheduler.settings.tests.gpu_devices
    devices = devices if containers.gpus(devices) else ()
    argv = containers.shell_command(engine, image, devices, bool(command))
    if isinstance(command, str):
        argv += container_commands.arguments(engine, image, command)
    return Container(argv, dict(engine.overrides))
