"""How a run of the command begins: with its settings, and a scheduler that has asked the cache."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from pinwheel.cache.records import hashed
from pinwheel.engine import discovery
from pinwheel.errors import InputError
from pinwheel.execute import housekeeping, refresh
from pinwheel.execute.calls import job
from pinwheel.execute.run_graph import query_all
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Progress, Scheduler, no_progress
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.nodes import Node, Plan
from pinwheel.settings.build import Settings
from pinwheel.settings.declarations import Group, with_changes
from pinwheel.settings.verbs import TestSettings
from pinwheel.sources.context.contexts import is_awaited
from pinwheel.workspace import checkouts, loading
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.pants_toml import PantsToml
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import find_root


def settings_of(
    projects: Sequence[Project], kind: type[Group], changes: Mapping[str, Any]
) -> Group:
    """A verb's own settings: those of the pants.toml that the projects have read, and `changes`."""
    first = projects[0]
    root = find_root((first.workspace / first.plan.dockerfile).parent)
    return with_changes(kind() if first.is_plain else PantsToml(root).group(kind), changes)


def refreshed(
    settings: Settings, plans: Mapping[str, Plan], nodes: Iterable[tuple[Project, Node]] = ()
) -> tuple[str, ...]:
    """What `refresh` names in these plans, and what the bake files of these nodes add to that."""
    return (*refresh.resolved(settings.refresh, plans), *refresh.asked_by_bake(nodes))


def run_settings(settings: Settings, root: Path, projects: Sequence[Project] = ()) -> RunSettings:
    workspace = root.absolute()
    subject = workspace / (projects[0].plan.dockerfile if projects else "")
    logs = settings.cache_dir.absolute() / "logs" / hashed(str(subject))[:12]
    every = [*projects, *(projects[0].others.values() if projects else ())]
    plans = {project.name or project.plan.dockerfile: project.plan for project in every}
    return replace(
        RunSettings.of(settings, workspace, logs),
        asks_pip=True,
        refresh=refreshed(settings, plans) if projects else (),
    )


def start(
    wanted: Mapping[Project, Sequence[str]],
    progress: Progress = no_progress,
    *,
    changes: Mapping[str, Any] | None = None,
    forces_compression: bool = False,
    tests: TestSettings | None = None,
    is_release: bool = False,
    caller_handles_failures: bool = False,
    asks_cache: bool = True,
    say: Callable[[str], object] | None = None,
) -> Scheduler:
    """Starts a run for these nodes of projects that were loaded together.

    The settings are the first's, with `changes`.
    """
    first, joined = next(iter(wanted)), Joined(wanted)
    for name, project in joined.projects.items():
        require_inputs(project, joined.ends[name])
    checkouts.check_read(first.spec.sources, first.spec.pins, [node for _, node in joined.parts])
    settings = run_settings(
        with_changes(first.settings, changes or {}), first.workspace, list(wanted)
    )
    settings = replace(
        settings,
        tests=tests or settings_of([first], TestSettings, {}),
        is_release=is_release,
        forces_compression=forces_compression,
        refresh=(*settings.refresh, *refresh.asked_by_bake(joined.parts)),
        common_names=frozenset(node.name for project, node in joined.parts if project.name),
    )
    scheduler = Scheduler(settings, None, progress, caller_handles_failures, say)
    bakes = (project.spec.bake for project in joined.projects.values())
    scheduler.events += [Event("warning", text) for one in bakes if one for text in one.warnings]
    if settings.builder:
        with scheduler.session("Checking the builder") as session:
            _require_builder(session, settings.builder)
    if asks_cache:
        query_all(scheduler, wanted)
    if housekeeping.claim_turn(settings) and scheduler.result(job("", housekeeping.tidy)):
        spared = list(joined.projects.values())
        with suppress(InputError):  # Then `store` could spare no others either.
            spared += loading.load_repository(settings.workspace, (), {})
        scheduler.result(job("Pruning the store", housekeeping.prune_to_limit, spared))
    return scheduler


def require_inputs(project: Project, nodes: Sequence[str]) -> None:
    for node in project.plan.closure(nodes):
        for ref in (ref for ref in node.inputs if ref.kind == "folder" and is_awaited(ref.name)):
            name = os.path.basename(ref.name)
            cause = f"{node.name} reads the input {name}, which only Pants can make."
            fix = f"build it with Pants, or give --build-context {name}=DIR."
            raise InputError(cause, fix, project.plan.dockerfile, node.stage.line)


def _require_builder(session: Session, name: str) -> None:
    builder = discovery.other(session.engine, name)
    if builder.builder_name and (fault := builder.builder_fault()):
        raise InputError(f"the builder {name} cannot be used: {fault}", "see `docker buildx ls`.")
