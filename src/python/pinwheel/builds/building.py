"""One miss: choosing its builder, and getting the needs to it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Callable, TypeVar

from pinwheel.builds import (
    build_request,
    cache_mounts,
    compiler_caches,
    context_files,
    failed_step,
    sharing,
)
from pinwheel.builds.build_request import refreshed as refreshed
from pinwheel.builds.lock_policy import check_offline
from pinwheel.builds.package_steps import Holds
from pinwheel.builds.results import Missing, Result
from pinwheel.builds.session import Session
from pinwheel.cache.records import FilesRecord
from pinwheel.context.contexts import Contexts
from pinwheel.dockerfile.scope import args_left_in_scope
from pinwheel.dockerfile.stage import Ref, Stage
from pinwheel.engine import buildx, contents, discovery, pool
from pinwheel.engine.bases import check_triggers
from pinwheel.engine.client import Engine, Image, stored_name
from pinwheel.engine.log import Log
from pinwheel.errors import BuildError, InputError, RegistryAwayError
from pinwheel.graph.units import Unit

Needs = Mapping[Ref, Result]
_T = TypeVar("_T")

OWN_ENGINE = "local"

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class BuildOptions:
    local: bool = False  # The image must end up in this engine.
    priority: float = 0  # The longest time that anything waits behind it.
    is_trial: bool = False  # Every step runs anew, and nothing is shared.
    defers_sharing: bool = False  # To `stages.share_result`, so that no dependent waits for a push.
    log: str = ""  # The name of its log, where the node's own would not be enough.
    recording: Holds | None = None  # Its root's steps write down what they fetch.


def check_builders(limits: Mapping[str, object], shared_store: str) -> None:
    for name, limit in limits.items():
        if type(limit) is not int or limit < 1:
            cause = f"the builder {name} has no limit on parallel builds."
            raise InputError(cause, "give a whole number of 1 or more.", "[pinwheel].builders")
        if "://" in name and not shared_store:
            cause = f"what {name} builds has no way to come here."
            raise InputError(cause, "set [pinwheel].shared_store.", "[pinwheel].builders")


def not_local(needs: Needs, *gone: Ref) -> Missing:
    return Missing(tuple(ref for ref, need in needs.items() if need.place or ref in gone))


def snapshot(unit: Unit, files: Contexts, scratch: Path, needs: Needs | None = None) -> Contexts:
    reads, folders, earliest = context_files.wanted(unit, needs or {}, files)
    return files.snapshot(reads, folders, scratch, earliest)


def build(
    session: Session,
    unit: Unit,
    needs: Needs,
    files: Contexts,
    options: BuildOptions,
    scratch: Path,
) -> tuple[Image, dict[str, str]] | Missing:
    """The image, and the ARGs that a stage built FROM it inherits."""
    check_offline(session, unit)
    wanted = {ref: need.identity for ref, need in needs.items() if ref.kind != "pin"}
    found = sharing.find(session, wanted.values())
    if gone := [ref for ref, image_id in wanted.items() if image_id not in found]:
        return not_local(needs, *gone)
    images = {ref: found[image_id] for ref, image_id in wanted.items()}
    for node in unit.nodes:
        base = node.inputs[0]
        if base.kind == "image" and not node.stage.reads_anything:
            check_triggers(images[base], base.name, unit.dockerfile, node.stage.line)
    mounts = cache_mounts.in_use(session, unit, needs, files)
    try:
        with nullcontext(_trial_ids(unit, options)) if options.is_trial else mounts as cache_ids:
            job = _Job(session, unit, needs, files, options, scratch, cache_ids)
            image = job.on_any_builder(images)
    except _Unreadable as error:
        return not_local(needs, *error.args)
    # A working name is gone once its image has an id, which is noted next.
    for name, following in zip(job.noted, job.noted[1:]):
        if following == image.id:
            session.store.forget("image", name)
    return image, _args_left(unit, images, needs)


def _trial_ids(unit: Unit, options: BuildOptions) -> dict[str, str]:
    """BuildKit empties the cache mounts of a trial, and locking must not cost a ccache."""
    mounts = unit.root.stage.cache_mounts if options.recording else ()
    return {mount.id: f"pinwheel-recording/{mount.id}" for mount in mounts}


class _Unreadable(Exception):
    """Holds a need that the engine could not get from its registry."""


@dataclass
class _Job:
    session: Session
    unit: Unit
    needs: Needs
    files: Contexts
    options: BuildOptions
    scratch: Path
    cache_ids: Mapping[str, str]
    noted: list[str] = field(default_factory=list)  # The working names and ids of its images.

    def on_any_builder(self, images: Mapping[Ref, Image]) -> Image:
        session = self.session
        limits = {} if self.options.local else dict(session.settings.builders)
        while usable := self.usable(limits):
            with pool.turn(session.settings.cache / "turns", usable, self.options.priority) as name:
                if name == OWN_ENGINE:
                    return self.on_own_engine(images)
                engine = discovery.other(session.engine, name)
                why = ""
                try:
                    if engine.can_build() and (image := self.on_other(engine, images)):
                        return image
                except BuildError as error:
                    # A builder that dies in mid-step reports the step as failed.
                    if isinstance(error, buildx.StepError) and engine.can_build():
                        raise
                    why = " Its error: " + error.cause.partition("\n")[0]
            session.warnings.append(f"The builder {name} failed, so its work went to another.{why}")
            del limits[name]
        return self.on_own_engine(images)

    def usable(self, limits: Mapping[str, int]) -> dict[str, int]:
        """What a Docker host builds passes through the shared store."""
        is_writer = self.session.settings.shared_is_writable
        return {name: limit for name, limit in limits.items() if is_writer or "://" not in name}

    def on_other(self, builder: Engine, images: Mapping[Ref, Image]) -> Image | None:
        image = self.through_registry(builder, images)
        if image or not builder.builder_name:
            return image
        here = sorted({need.name for need in images.values() if not need.place})
        build = partial(buildx.build_through_files, builder, self.session.engine, here)
        image = self.call(build, images, builder)
        return replace(image, tags=(stored_name(image.id),))

    def on_own_engine(self, images: Mapping[Ref, Image]) -> Image:
        # Stacking layers on an image in the registry takes none of its bytes.
        base = images.get(base_of(self.unit)[0])
        may_stay = (
            base
            and base.place
            and not self.options.local
            and not build_request.count_runs(self.unit)
        )
        is_writer = self.session.settings.shared_is_writable
        if may_stay and is_writer and self.session.engine.has_containerd_store:
            with suppress(BuildError):
                if image := self.through_registry(self.session.engine, images, ours=True):
                    return image
        # BuildKit would leave the layers that no step reads in the registry, and the image broken.
        engine, here = self.session.engine, {}
        for ref, need in images.items():
            loaded = sharing.load(self.session, need.id) if need.place else need
            if loaded is None:
                raise _Unreadable(ref)
            here[ref] = loaded
        if self.unit.is_component and not self.options.is_trial:  # Its consumers will want this.
            image, found = self.call(partial(contents.build_and_hash, engine), here, engine)
            if found:
                self.session.save(image.id, FilesRecord(found))
        else:
            image = self.call(partial(buildx.build, engine), here, engine)
        return replace(image, tags=(stored_name(image.id),))

    def through_registry(
        self, engine: Engine, images: Mapping[Ref, Image], ours: bool = False
    ) -> Image | None:
        session, reachable = self.session, {}
        for ref, image in images.items():
            found = image if ours or image.place else sharing.share_image(session, image.id)
            if found is None:
                return None
            reachable[ref] = found
        with session.sharing(write=True) as shared:
            if shared:
                name = shared.named(shared.new_tag())
                push = partial(buildx.build_and_push, engine, name, access=session.access)
                digest = self.call(push, reachable, engine)
                if manifest := shared.repository.manifest(digest):
                    shared.repository.put_manifest(manifest, shared.image_tag(digest))
                    return sharing.find_shared(session, digest)
        return None

    def note(self, name: str) -> None:
        self.session.note_image(name)
        self.noted.append(name)

    def call(
        self,
        builder: Callable[[buildx.Request, Path, Log], _T],
        images: Mapping[Ref, Image],
        engine: Engine,
    ) -> _T:
        session, is_trial = self.session, self.options.is_trial
        caches = [] if is_trial else compiler_caches.restore(session, self.unit, images, engine)
        try:
            built = self.call_buildkit(builder, self.request(images, engine, self.unit))
        except buildx.StepError as error:
            compiler_caches.save(session, caches)  # Hours of compiling may lie before the failure.
            if not is_trial and not isinstance(error, buildx.KilledStepError):
                self.offer_shell(error, images, engine)
            raise
        session.compiler_caches += caches
        return built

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
                failed_step.add_shell(session, self.unit, images, error, request, self.scratch)
            except BuildError as other:
                error.fix = f"no shell could be made at this step: {other.cause}"

    def request(self, images: Mapping[Ref, Image], engine: Engine, unit: Unit) -> buildx.Request:
        given = (unit, self.needs, images, self.files, self.scratch, self.options.is_trial)
        request = build_request.request(
            self.session, *given, self.cache_ids, self.options.recording
        )
        flags, base = request.flags, images.get(base_of(self.unit)[0])
        if not engine.builder_name and not engine.has_containerd_store:  # It has no such cache.
            flags = [flag for flag in flags if not flag.startswith(("--cache-from", "--cache-to"))]
        layers = len(base.layers) if base else 0
        return replace(request, flags=flags, base_layers=layers, note=self.note)

    def call_buildkit(
        self, builder: Callable[[buildx.Request, Path, Log], _T], request: buildx.Request
    ) -> _T:
        name = self.unit.root.name
        plain = [flag for flag in request.flags if not flag.startswith("--cache-from")]
        try:
            with self.session.log(self.options.log or name) as log:
                return builder(request, self.scratch, log)
        except BuildError as error:
            is_elsewhere = isinstance(error, (buildx.StepError, RegistryAwayError))
            if is_elsewhere or plain == request.flags:
                raise
        # BuildKit fails on a cached step whose layer it cannot get, rather than run it.
        with self.session.log(self.options.log or name) as log:
            built = builder(replace(request, flags=plain), self.scratch, log)
        self.session.warnings.append(f"The shared steps of {name} could not be used.")
        return built


def base_of(unit: Unit) -> tuple[Ref, list[Stage]]:
    """What the unit's image starts from, and the stages from there to its root."""
    nodes = {Ref("stage", node.name): node for node in unit.nodes}
    chain = [unit.root]
    while chain[-1].inputs[0] in nodes:
        chain.append(nodes[chain[-1].inputs[0]])
    return chain[-1].inputs[0], [node.stage for node in reversed(chain)]


def _args_left(unit: Unit, images: Mapping[Ref, Image], needs: Needs) -> dict[str, str]:
    base, stages = base_of(unit)
    env, inherited = (images[base].env, needs[base].args) if base in images else ({}, {})
    return args_left_in_scope(stages, {"PATH": _DEFAULT_PATH, **env}, inherited)
