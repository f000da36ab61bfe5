"""Builds a stage that the cache does not have, by the cheapest way that gives Docker's result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, TypeVar

from pinwheel.cache.records import StageRecord
from pinwheel.dockerfile.scope import DEFAULT_PATH, args_left_in_scope
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import buildx, partial_images
from pinwheel.engine.base_images import check_triggers
from pinwheel.engine.buildx import OneOutputError
from pinwheel.engine.client import Image
from pinwheel.engine.file_streams import NotALayerError
from pinwheel.engine.log import Log
from pinwheel.errors import PinwheelError
from pinwheel.execute import (
    assembly,
    builder_choice,
    components,
    file_times,
    image_transfers,
    layer_compression,
    locked_times,
    manifest_edits,
    private_images,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.lock_policy import check_offline
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import chained_facts, digest
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.folder import Folder

_T = TypeVar("_T")
Dependencies = Mapping[Ref, Result]
# An image, and the ARGs that a stage built FROM it inherits.
ImageAndArgs = tuple[Image, Mapping[str, str]]


def build(call: Call) -> ImageAndArgs | Missing:
    check_offline(call.session, call.group)
    if makes_own_layers(call.session) and not call.options.recording:
        if components.is_plain(call.group):
            with suppress(NotALayerError, OneOutputError, buildx.OwnStepError):
                return _component(call)
        elif locked_times.applies_to(call):
            if built := on_own_engine(call, _locked_toolchain):
                return built
        elif built := _assembled(call.session, call.group, call.dependencies, call.options):
            return built
    return _whole_image(call)


def build_partial(call: Call) -> ImageAndArgs | Missing | None:
    """An image of only the group's `copied_paths`. None if that could not stand for the stage."""
    session, group = call.session, call.group
    check_offline(session, group)

    def export(whole: buildx.Request, scratch: Path, log: Log) -> Image:
        # A release names the packages of each stage that has installed any.
        lists = group.is_open or group.is_locked
        request = partial_images.request_for(
            whole, group.root.stage.name, group.copied_paths, lists
        )
        return buildx.build(session.engine, request, scratch, log)

    def run(ready: Call, images: Mapping[Ref, Image]) -> ImageAndArgs | None:
        with suppress(buildx.OwnStepError):
            image = ready.run(export, images, session.engine)
            if partial_images.stands_in(session.engine, image, group.copied_paths, call.scratch):
                return replace(image, tags=(image.name,)), {}
        return None

    return on_own_engine(call, run)


def makes_own_layers(session: Session) -> bool:
    """The classic store has no manifests, and other builders' results come as whole images."""
    return not session.settings.builders and session.engine.has_containerd_store


def not_local(dependencies: Dependencies, *gone: Ref) -> Missing:
    return Missing(
        tuple(ref for ref, dependency in dependencies.items() if dependency.place or ref in gone)
    )


def _whole_image(call: Call) -> ImageAndArgs | Missing:
    """Builds a group whose layers and manifest BuildKit makes."""
    images = _images_of(call.session, call.group, call.dependencies)
    if isinstance(images, Missing):
        return images
    try:
        image = builder_choice.on_any_builder(call, images)
    except builder_choice.UnreadableDependency as error:
        return not_local(call.dependencies, *error.args)
    if (
        makes_own_layers(call.session)
        and layer_compression.of_stored_image(call.session, call.group) == "gzip"
    ):
        layer_compression.note_gzip(call.session, image.id)
    # A working name is gone once its image has an id, which is noted next.
    for name, following in zip(call.noted, call.noted[1:]):
        if following == image.id:
            call.session.store.forget("image", name)
    return image, args_left(call.group, images, call.dependencies)


def _locked_toolchain(call: Call, images: Mapping[Ref, Image]) -> ImageAndArgs | None:
    image = locked_times.build(call, images)
    return (image, args_left(call.group, images, call.dependencies)) if image else None


def _component(call: Call) -> ImageAndArgs | Missing:
    group = components.fused(call.session, [call.group], call.dependencies)
    built = on_own_engine(replace(call, group=group), components.build)
    if isinstance(built, Missing):
        return built
    loaded = image_transfers.load(call.session, built[0].id) if call.options.local else None
    return loaded or built[0], args_left(call.group, {}, call.dependencies)


def run_steps(call: Call) -> Missing | None:
    """Makes no image."""
    check_offline(call.session, call.group)
    images = _images_of(call.session, call.group, call.dependencies)
    if isinstance(images, Missing):
        return images
    try:
        builder_choice.run_steps(call, images)
    except builder_choice.UnreadableDependency as error:
        return not_local(call.dependencies, *error.args)
    return None


def on_own_engine(call: Call, run: Callable[[Call, Mapping[Ref, Image]], _T]) -> _T | Missing:
    """Calls `run` with the images that the group reads, once this machine's engine has them."""
    images = _images_of(call.session, call.group, call.dependencies)
    if isinstance(images, Missing):
        return images
    try:
        with call.with_cache_mounts(call.session.engine) as ready:
            return run(ready, builder_choice.in_own_engine(call.session, images))
    except builder_choice.UnreadableDependency as error:
        return not_local(call.dependencies, *error.args)


def _assembled(
    session: Session, group: StageGroup, dependencies: Dependencies, options: BuildOptions
) -> ImageAndArgs | Missing | None:
    """Assembles an image from its components.

    None if it does more than link them, or if its history must stay in the engine.
    """
    layout = assembly.layout_of(group)
    if layout is None or private_images.args_kept_from_store(session, group, dependencies):
        return None
    frame = frame_of(session, layout, dependencies, options.local)
    if isinstance(frame, Missing):
        return frame
    image = assembly.assemble(session, group, layout, frame[0], dependencies)
    if not isinstance(image, Image):
        return image
    return image, {name: value for name, value in frame[1].items() if name != assembly.MARKER}


def frame_of(
    session: Session, layout: assembly.Layout, dependencies: Dependencies, local: bool
) -> ImageAndArgs | Missing:
    group, base = layout.frame, {ref: dependencies[ref] for ref in layout.frame.dependencies}
    known = {
        ref: f"{dependency.identity} {sorted(dependency.args.items())}"
        for ref, dependency in base.items()
    }
    facts = chained_facts(group.nodes, lambda _: {}, known)[Ref("stage", group.root.name)]
    is_gzip = layer_compression.of_stored_image(session, group) == "gzip"
    key = digest("gzip frame" if is_gzip else "frame", facts.key, file_times.are_clamped(group))
    return without_steps(session, group, base, key, local)


def prepare_layers(session: Session, group: StageGroup, stored: Iterable[Result]) -> None:
    """Fetches the components that an image links, while its others are built."""
    with suppress(PinwheelError):
        for result in stored if makes_own_layers(session) else ():
            if result.place:
                components.linked_layer(session, result.identity, file_times.clamped_to(group))


def prepare_frame(session: Session, layout: assembly.Layout, base: Dependencies) -> Image | None:
    """While the components are built. If it fails, the image's own build will say why."""
    is_private = private_images.args_kept_from_store(session, layout.frame, base)
    if is_private or not makes_own_layers(session):
        return None
    with suppress(PinwheelError):
        remote = {dependency.identity for dependency in base.values() if dependency.place}
        if remote - session.engine.stored(remote).keys():
            return None
        frame = frame_of(session, layout, base, local=True)
        if not isinstance(frame, Missing):
            manifest_edits.documents_of(session, frame[0], keeps=True)
            return frame[0]
    return None


def without_steps(
    session: Session, group: StageGroup, dependencies: Dependencies, key: str, local: bool
) -> ImageAndArgs | Missing:
    """A group that runs nothing and reads no file. It is recorded on this machine under `key`."""
    with session.store.lock(key), session.store.scratch() as scratch:
        if record := session.store.load(StageRecord, key):
            image = image_transfers.find(session, [record.image]).get(record.image)
            may_stay = session.settings.shared_store_write and not local
            if image and (may_stay or not image.place):
                session.store.touch("stage", key)
                return image, private_images.args_from_record(group, dependencies, record.args)
        (empty := scratch / "context").mkdir()
        options = BuildOptions(local, is_small=True, log=f"{group.root.name} settings")
        files = Contexts(Folder(empty), scratch)
        built = _whole_image(Call(session, group, dependencies, files, options, scratch))
        if not isinstance(built, Missing):
            session.save(key, StageRecord(built[0].id, built[1], False))
        return built


def _images_of(
    session: Session, group: StageGroup, dependencies: Dependencies
) -> dict[Ref, Image] | Missing:
    """The images that the group reads, where BuildKit can read them."""
    wanted = {
        ref: dependency.identity for ref, dependency in dependencies.items() if ref.kind != "pin"
    }
    found = image_transfers.find(session, wanted.values())
    if gone := [ref for ref, image_id in wanted.items() if image_id not in found]:
        return not_local(dependencies, *gone)
    images = {ref: found[image_id] for ref, image_id in wanted.items()}
    for node in group.nodes:
        base, stage = node.inputs[0], node.stage
        if base.is_image and not stage.reads_anything:
            check_triggers(images[base], stage.inputs[0].name, group.dockerfile, stage.line)
    return images


def args_left(
    group: StageGroup, images: Mapping[Ref, Image], dependencies: Dependencies
) -> dict[str, str]:
    """The ARGs that a stage built FROM the group inherits."""
    base, stages = base_of(group)
    env, inherited = (images[base].env, dependencies[base].args) if base in images else ({}, {})
    return args_left_in_scope(stages, {"PATH": DEFAULT_PATH, **env}, inherited)
