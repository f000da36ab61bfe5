"""`run`: the command line that starts a container of a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinwheel.engine import container_commands, containers, hardware
from pinwheel.engine.container_commands import check
from pinwheel.execute import checkout_mounts
from pinwheel.execute.actions import local_result
from pinwheel.execute.calls import job
from pinwheel.execute.run_graph import QueryCache
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.summary import Event
from pinwheel.workspace.project import Project

__all__ = ["Container", "check", "container"]


@dataclass(frozen=True)
class Container:
    """How to start a container."""

    argv: list[str]
    env: Mapping[str, str]  # To be added to the caller's.


def container(
    scheduler: Scheduler,
    project: Project,
    node: str,
    command: str | Sequence[str],
    flags: Sequence[str] = (),
) -> Container:
    """Builds the stage. Without a `command`, its container opens a shell.

    A list is left for the caller to append, as Pants does. `flags` are for `docker run`.
    """
    image = local_result(scheduler, project, node).identity
    engine = scheduler.result(QueryCache(project)).query.engine
    tests = scheduler.settings.tests
    has_gpus = hardware.of_this_machine(tests.gpu_devices, tests.gpu_topology).gpus
    own = containers.device_flags(tests.gpu_devices if has_gpus else ())
    if scheduler.settings.source and engine.is_on_this_machine:
        mounts = scheduler.result(job("", checkout_mounts.mounts_for, project, node, image))
        own += [mount.flag for mount in mounts]
        if places := ", ".join(mount.target for mount in mounts):
            scheduler.events.append(Event("warning", f"For --source, these are mounted: {places}."))
    argv = containers.shell_command(engine, image, [*own, *flags], bool(command))
    if isinstance(command, str):
        argv += container_commands.arguments(engine, image, command)
    return Container(argv, dict(engine.overrides))
