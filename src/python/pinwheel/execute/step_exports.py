"""Writes out a stage's files from its steps, since its image lacks their `user.*` attributes.

BuildKit has those steps if it has just built the image. Otherwise they run, as under Docker.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import buildx
from pinwheel.engine.client import Image
from pinwheel.engine.log import Log
from pinwheel.execute import cache_miss, context_files, stage_cache
from pinwheel.execute.actions import after_refills, dependency_results, removed
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.lock_policy import check_offline
from pinwheel.execute.mount_refills import UnfilledMountError
from pinwheel.execute.one_version import check_one_version
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.workspace.project import Project


def write(scheduler: Scheduler, project: Project, node: str, output: str) -> None:
    """Writes out a node's files. `output` is a value of buildx's --output."""
    group, description = project.groups.of(node), f"Exporting {project.label(Ref('stage', node))}"
    dependencies = dependency_results(scheduler, project, group, stage_cache.dependencies_of(group))
    options = BuildOptions(
        local=True, log=f"{node} output", follows_own_run=True, checks_mounts=True
    )
    while True:  # The second try checks no mount.
        with scheduler.job(description) as session:
            try:
                return _write(session, group, project.context, dependencies, options, output)
            except UnfilledMountError as error:
                unfilled = error
        options = after_refills(scheduler, project, unfilled, options)


def _write(
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Mapping[Ref, Result],
    options: BuildOptions,
    output: str,
) -> None:
    anew: list[str] = []
    # When the classic store takes an image, an older layer with the same bytes replaces the files
    # of a cached step, attributes and all. So the image's own stages run again. --no-cache-filter
    # would empty a cache mount, so a stage that has one is made to run by `refilled_ids` instead.
    if not session.engine.has_containerd_store:
        own = (stage for stage in base_of(group)[1] if not stage.cache_mounts)
        anew = [f"--no-cache-filter={stage.name}" for stage in own]
        options = replace(options, refilled_ids=options.refilled_ids or {})

    def export(request: buildx.Request, scratch: Path, log: Log) -> None:
        if "--no-cache" not in request.flags:  # buildx refuses the two together.
            request = replace(request, flags=[*request.flags, *anew])
        buildx.run(session.engine, request, output, scratch, log, consume=_to_stdout)

    def run(ready: Call, images: Mapping[Ref, Image]) -> None:
        ready.run(export, images, session.engine)

    check_offline(session, group)
    files = context_files.in_workspace(session, group.dockerfile, context)
    with (
        session.store.scratch() as scratch,
        context_files.private_copy(session, group, dependencies, files, scratch) as copy,
    ):
        check_one_version(session, group, dependencies, copy)
        call = Call(session, group, dependencies, copy, options, scratch)
        if isinstance(cache_miss.on_own_engine(call, run), Missing):
            raise removed(group.root.name)


def _to_stdout(stream: IO[bytes]) -> None:
    with open(1, "wb", closefd=False) as stdout:
        shutil.copyfileobj(stream, stdout)
