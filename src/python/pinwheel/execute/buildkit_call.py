"""One call of BuildKit for a group, with its compiler caches, and the shell if a step fails."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Callable, TypeVar

from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import buildx
from pinwheel.engine.client import Engine, Image
from pinwheel.engine.log import Log
from pinwheel.engine.programs import RunStopped
from pinwheel.errors import BuildError, RegistryUnavailableError
from pinwheel.execute import (
    buildkit_inputs,
    cache_mounts,
    compile_jobs,
    compiler_caches,
    failed_step,
    file_times,
    mount_refills,
    private_images,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.sources.context.contexts import Contexts

_T = TypeVar("_T")


@dataclass
class Call:
    """A group to build, with all that its build is given."""

    session: Session
    group: StageGroup
    dependencies: Mapping[Ref, Result]
    files: Contexts  # The private copy.
    options: BuildOptions
    scratch: Path
    cache_ids: Mapping[str, str] = field(default_factory=dict)  # For BuildKit, by the mounts' own.
    noted: list[str] = field(default_factory=list)  # The working names and ids of its images.

    @property
    def locked_at(self) -> int:
        return file_times.locked_at(self.group, self.dependencies, self.files)

    def note(self, name: str) -> None:
        self.session.note_image(name)
        self.noted.append(name)

    @contextmanager
    def with_cache_mounts(self, engine: Engine) -> Iterator[Call]:
        """The call with the ids of its cache mounts on this builder, for the time of a build."""
        session, group, options = self.session, self.group, self.options
        own = group.members[0] if len(group.members) == 1 else group
        with (
            nullcontext(cache_mounts.Chosen(_uncached_ids(group, options), {}))
            if options.is_uncached
            else cache_mounts.in_use(session, engine, own, self.dependencies, self.files)
        ) as chosen:
            ids, started = {**chosen.ids, **(options.refilled_ids or {})}, time.time()
            mounts = mount_refills.Mounts(session, engine, own, self.dependencies, ids)
            if options.checks_mounts:
                mounts.require_filled(chosen.made_at)
            try:
                with mounts.kept_from_listing(chosen.made_at):
                    yield replace(self, cache_ids=ids)
            except buildx.StepError as error:
                if options.checks_mounts:
                    mounts.check_failure(error, started)
                raise
            if not options.is_uncached:
                mounts.note_filled(self.files)

    def run(
        self,
        builder: Callable[[buildx.Request, Path, Log], _T],
        images: Mapping[Ref, Image],
        engine: Engine,
    ) -> _T:
        session, is_uncached = self.session, self.options.is_uncached
        caches = [] if is_uncached else compiler_caches.restore(session, self.group, images, engine)
        if private_images.args_reaching(session, self.group, self.dependencies):
            caches = [replace(cache, is_private=True) for cache in caches]
        try:
            with compile_jobs.granted(session, self.group, engine) as jobs:
                built = self.call_buildkit(builder, self.request(images, engine, self.group, jobs))
        except RunStopped:
            compiler_caches.save(session, caches)
            raise
        except buildx.StepError as error:
            compiler_caches.save(session, caches)  # Hours of compiling may lie before the failure.
            if platform := self.foreign_platform(error, engine):
                error.fix = (
                    f"this builder cannot run {platform}. Add one that can to [pinwheel].builders, "
                    "install QEMU's binfmt handlers, or cross-compile from $BUILDPLATFORM."
                )
            elif not is_uncached and not isinstance(error, buildx.KilledStepError):
                self.offer_shell(error, images, engine)
            raise
        session.compiler_caches += caches
        return built

    def foreign_platform(self, error: buildx.StepError, engine: Engine) -> str:
        """The platform of the failed step, if the builder has no way to run it."""
        stages = (node.stage for node in self.group.nodes if node.name == error.node)
        platform = next((normal_platform(stage.platform) for stage in stages), host_platform())
        is_unknown = platform != host_platform() and platform not in engine.platforms
        return platform if is_unknown and "exec format error" in error.cause.lower() else ""

    def offer_shell(
        self, error: buildx.StepError, images: Mapping[Ref, Image], engine: Engine
    ) -> None:
        session, request = self.session, partial(self.request, images, engine)
        if not session.settings.shell_on_failure:
            error.fix = failed_step.HINT
        elif engine is not session.engine:
            error.fix = "for a shell at this step, build it on this machine's engine."
        else:
            try:
                failed_step.add_shell(session, self.group, images, error, request, self.scratch)
            except BuildError as other:
                error.fix = f"no shell could be made at this step: {other.cause}"

    def request(
        self, images: Mapping[Ref, Image], engine: Engine, group: StageGroup, jobs: int = 1
    ) -> buildx.Request:
        request = buildkit_inputs.request(
            self.session,
            group,
            self.dependencies,
            images,
            self.files,
            self.scratch,
            self.options,
            self.cache_ids,
            self.locked_at,
        )
        flags, base = request.flags, images.get(base_of(self.group)[0])
        if not engine.builder_name and not engine.has_containerd_store:  # It has no such cache.
            flags = [flag for flag in flags if not flag.startswith(("--cache-from", "--cache-to"))]
        if compile_jobs.demand_of(self.group):
            flags = [*flags, *compile_jobs.flags(jobs, self.scratch)]
        layers = len(base.layers) if base else 0
        return replace(request, flags=flags, base_layers=layers, note=self.note)

    def call_buildkit(
        self, builder: Callable[[buildx.Request, Path, Log], _T], request: buildx.Request
    ) -> _T:
        name = self.group.root.name
        plain = [flag for flag in request.flags if not flag.startswith("--cache-from")]
        try:
            with self.session.log(self.options.log or name) as log:
                return builder(request, self.scratch, log)
        except BuildError as error:
            is_elsewhere = isinstance(
                error, (buildx.StepError, buildx.OwnStepError, RegistryUnavailableError)
            )
            if is_elsewhere or plain == request.flags:
                raise
        # BuildKit fails on a cached step whose layer it cannot get, rather than run it.
        with self.session.log(self.options.log or name) as log:
            built = builder(replace(request, flags=plain), self.scratch, log)
        self.session.warnings.append(f"The shared steps of {name} could not be used.")
        return built


def _uncached_ids(group: StageGroup, options: BuildOptions) -> dict[str, str]:
    """Other ids for the cache mounts of an uncached build.

    BuildKit empties them, and locking must not cost a ccache.
    """
    mounts = group.root.stage.cache_mounts if options.recording else ()
    return {mount.id: f"pinwheel-recording/{mount.id}" for mount in mounts}
