"""`run`: the command line that starts a container of a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from pinwheel.builds.scheduler import local_result
from pinwheel.builds.summary import Event
from pinwheel.builds.thread_driver import Progress
from pinwheel.commands import running
from pinwheel.engine import container_commands, containers
from pinwheel.errors import InputError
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
    driver = running.start(project, nodes, progress)
    (image,) = driver.run([local_result(nodes[0])])
    query = driver.scheduler.query
    devices = driver.settings.gpu_devices if query.gpus else ()
    argv = containers.shell_command(query.engine, image.identity, devices, bool(command))
    if command:
        argv += container_commands.arguments(query.engine, image.identity, command)
    return Ready(argv, query.engine.env, driver.events)
