"""`run`: the command line that starts a container of a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from pinwheel.commands import running
from pinwheel.engine import container_commands, containers
from pinwheel.errors import InputError
from pinwheel.execute.actions import QueryCache, local_result
from pinwheel.execute.calls import call
from pinwheel.execute.scheduler import Progress
from pinwheel.execute.summary import Event
from pinwheel.project.project import Project


@dataclass(frozen=True)
class Ready:
    argv: list[str]
    env: Mapping[str, str]
    events: Sequence[Event]


def prepare(project: Project, command: str | None, progress: Progress = nullcontext) -> Ready:
    """Builds the stage. Without a `command`, its container opens a shell."""
    if command is not None:
        container_commands.check(command)
    nodes = list(dict.fromkeys(root.node for root in project.roots(project.selected_flavors)))
    if len(nodes) != 1:
        cause = f"a container is of one stage, and there are {len(nodes)}."
        raise InputError(cause, f"name one, as in --target {nodes[0]}.")
    scheduler = running.start(project, nodes, progress)
    image = scheduler.result(call(local_result, project, nodes[0]))
    engine = scheduler.result(QueryCache(project)).query.engine
    devices = scheduler.settings.gpu_devices
    devices = devices if containers.gpus(devices) else ()
    argv = containers.shell_command(engine, image.identity, devices, bool(command))
    if command:
        argv += container_commands.arguments(engine, image.identity, command)
    return Ready(argv, engine.env, scheduler.events)
