"""How a command that builds begins: with its settings, and a scheduler that has asked the cache."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from pinwheel.cache.pruning import parse_size
from pinwheel.cache.records import hashed
from pinwheel.context.contexts import is_awaited
from pinwheel.engine import discovery, entitlements
from pinwheel.errors import InputError
from pinwheel.execute import refresh
from pinwheel.execute.actions import QueryCache
from pinwheel.execute.builders import OWN_ENGINE, check_builders
from pinwheel.execute.results import Settings
from pinwheel.execute.scheduler import Progress, Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.oci.access import check_patience
from pinwheel.packages.defaults import checked_sources
from pinwheel.project import sources
from pinwheel.project.joined import Joined
from pinwheel.project.options import COMPRESSIONS, GPU_DEVICES, archive_place
from pinwheel.project.project import Project
from pinwheel.text import shorten

if TYPE_CHECKING:
    from pinwheel.oci.layers import Compression


def settings_of(project: Project, beside: Iterable[Project] = ()) -> Settings:
    """`beside` are the other projects of the run."""
    options, workspace = project.options, project.workspace.absolute()
    if options.shared_store:
        from pinwheel.cache.shared import check_name  # Slow to import.

        check_name(options.shared_store)
    builders = options.builders
    if options.builder:
        name = OWN_ENGINE if options.builder == "default" else options.builder
        builders = {name: options.jobs or os.cpu_count() or 1}
    check_builders(builders, options.shared_store)
    family = [project, *beside, *project.others.values()]
    has_checkouts = bool(project.recipe.sources)
    return Settings(
        workspace=workspace,
        cache=options.cache_dir.absolute(),
        logs=options.cache_dir.absolute()
        / "logs"
        / hashed(str(workspace / project.plan.dockerfile))[:12],
        run=uuid.uuid4().hex,
        engine=options.engine,
        refresh=refresh.resolved(options.refresh, {one.name: one.plan for one in family}),
        no_cache=options.no_cache,
        indexes=tuple(options.indexes),
        asks_pip=True,
        mirrors=tuple(options.mirrors.items()),
        secrets=tuple(options.secrets),
        ssh=tuple(options.ssh),
        gpu_devices=GPU_DEVICES,
        shared=options.shared_store,
        shared_is_writable=bool(
            options.shared_store and options.shared_store_write and not has_checkouts
        ),
        builders=tuple(builders.items()),
        patience=check_patience(options.registry_patience),
        allow=entitlements.checked(options.allow),
        offline=options.offline,
        is_release=options.is_release,
        archive=archive_place(options.archive, workspace),
        package_sources=checked_sources(options.package_sources),
        update=tuple(options.update),
        compiler_cache_bytes=parse_size(options.compiler_cache_size),
        compression=_compression(options.compression),
        shell_on_failure=options.shell_on_failure,
        has_checkouts=has_checkouts,
    )


def _compression(name: str) -> Compression:
    if name not in COMPRESSIONS:
        cause = f"{shorten(name)} is no compression."
        raise InputError(cause, f"write {' or '.join(COMPRESSIONS)}.", "[pinwheel].compression")
    return "gzip" if name == "gzip" else "zstd"


def require_inputs(project: Project, nodes: Sequence[str]) -> None:
    for node in project.plan.closure(nodes):
        for ref in (ref for ref in node.inputs if ref.kind == "folder" and is_awaited(ref.name)):
            name = os.path.basename(ref.name)
            cause = f"{node.name} reads the input {name}, which only Pants can make."
            fix = f"build it with Pants, or give --build-context {name}=DIR."
            raise InputError(cause, fix, project.plan.dockerfile, node.stage.line)


def start(
    project: Project,
    nodes: Sequence[str],
    progress: Progress = nullcontext,
) -> Scheduler:
    return start_all({project: nodes}, progress)


def start_all(
    wanted: Mapping[Project, Sequence[str]],
    progress: Progress = nullcontext,
) -> Scheduler:
    """For projects of one family. The options are those of the first."""
    first, joined = next(iter(wanted)), Joined(wanted)
    for name, project in joined.projects.items():
        require_inputs(project, joined.ends[name])
    sources.check_read(first.recipe.sources, first.recipe.pins, [node for _, node in joined.parts])
    settings = settings_of(first, wanted)
    settings = replace(
        settings,
        refresh=(*settings.refresh, *refresh.asked_by_bake(joined.parts)),
        common_names=frozenset(node.name for project, node in joined.parts if project.name),
    )
    scheduler = Scheduler(settings, None, first.options.jobs, progress)
    bakes = (project.recipe.bake for project in joined.projects.values())
    scheduler.events += [Event("warning", text) for one in bakes if one for text in one.warnings]
    if first.options.builder:
        with scheduler.session("Checking the builder") as session:
            _require_builder(session, first.options.builder)
    query_all(scheduler, wanted)
    return scheduler


def query_all(scheduler: Scheduler, wanted: Mapping[Project, Sequence[str]]) -> None:
    """Asks the cache for just these nodes, and for those that they link to."""
    for project, roots in wanted.items():
        project.check(roots)
    joined = Joined(wanted)
    for name in joined.order:
        scheduler.result(QueryCache(joined.projects[name], joined.ends[name]))


def _require_builder(session: Session, name: str) -> None:
    builder = discovery.other(session.engine, name)
    if builder.builder_name and (fault := builder.builder_fault()):
        raise InputError(f"the builder {name} cannot be used: {fault}", "see `docker buildx ls`.")
