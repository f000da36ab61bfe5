"""Builds components, the stages that hold only files, from one stream of one call of BuildKit.

The stream is read once. Each component gets the hash of its files, an image with one layer, and the
layer that it is in an image which links it.

A component is an image like any other, and its linked layer is derived from that. So results that
BuildKit made, in any release, serve in the same way.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pinwheel.cache.records import FilesRecord, FramesRecord, LayerRecord, TimeRecord
from pinwheel.dockerfile.patterns import clean
from pinwheel.dockerfile.platforms import platform_fields
from pinwheel.dockerfile.scope import DEFAULT_PATH
from pinwheel.dockerfile.stage import Ref, Step, slot
from pinwheel.engine import file_streams
from pinwheel.engine.client import Image
from pinwheel.engine.file_streams import Entries, NotALayerError, Part
from pinwheel.engine.render import OWN_LINE, SMALL_FOLDER
from pinwheel.errors import BuildError
from pinwheel.execute import costs, file_times, image_transfers, own_images
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node, bare_stage
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.oci import frames, layers
from pinwheel.oci.layers import Layer, LayerWriter

_SCRATCH = Ref("scratch")
_LARGE_PART_OF_TOOLCHAIN = 1 / 16
_COPY_FROM_TOP = re.compile(
    r"COPY --from=\0(?P<slot>\d+)\0 (?P<path>(/\w[\w.+-]*){1,2}/?) (?P<destination>[\w./+-]+)"
)


def is_plain(group: StageGroup) -> bool:
    """Whether it is a component that has nothing but its files, so that one layer is all of it.

    A layer has times to the second. That is too coarse for sources on their way to `make`, which a
    checkout writes within one, and BuildKit keeps the fractions only of an image that it made.
    """
    base, stages = base_of(group)
    return (
        group.is_component
        and not group.is_base
        and not (group.keeps_times and group.holds_sources)
        and base == _SCRATCH
        and all(step.keyword in ("ADD", "ARG", "COPY") for one in stages for step in one.steps)
        and file_times.has_epoch(group) == (file_times.epoch(group) is not None)
    )


def fused(
    session: Session, members: Sequence[StageGroup], results: Mapping[Ref, Result]
) -> StageGroup:
    """One group that builds all of these, in order. Its last stage has all their files."""
    last, roots = members[-1], {Ref("stage", member.root.name) for member in members}
    nodes, large = dict[str, Node](), _large_ones(session, members, results)
    for member in members:
        first_stage = base_of(member)[1][0]
        for node in member.nodes:
            if node.stage is first_stage:
                is_large = member.root.name in large
                *helpers, own = [node] if is_large else _by_small_folders(last, node, nodes)
                for one in (*helpers, *_new_to_buildkit(last, own, is_large)):
                    nodes[one.name] = one
            else:
                nodes.setdefault(node.name, node)
    if len(members) > 1:
        # With --link, BuildKit could give an earlier copy of the same bytes, with other times.
        copies = [
            f"COPY --from={slot(number)} / /{_folder(members)}/{number}/"
            for number in range(1, len(members))
        ]
        inputs = [Ref("stage", member.root.name) for member in members]
        whole = replace(_node(last, "pinwheel-wave", inputs, copies), name=f"{last.root.name} wave")
        nodes[whole.name] = whole
    dependencies = {
        ref: how for one in members for ref, how in one.dependencies.items() if ref not in roots
    }
    return replace(
        last, nodes=tuple(nodes.values()), dependencies=dependencies, members=tuple(members)
    )


def _new_to_buildkit(group: StageGroup, node: Node, is_large: bool) -> list[Node]:
    """A component's first node, made to start with a COPY of a new pattern that finds nothing.

    Otherwise BuildKit could give a consumer an old result for having the same steps behind it,
    though they gave other files then.
    """
    pattern, steps = f".pinwheel-{uuid.uuid4().hex}*", node.stage.steps
    copy = _COPY_FROM_TOP.fullmatch(steps[0].text) if is_large and steps else None
    # Above an empty layer, files are written through overlayfs, which takes two fifths longer. In
    # the node's own COPY, a pattern makes BuildKit walk the whole source, as /out does anyway.
    if copy and "/" not in (folder := clean(copy["path"])) and copy["destination"].endswith("/"):
        sources = f"/{folder}/{pattern} {copy['path']}"
        text = f"COPY --from={slot(int(copy['slot']))} {sources} {copy['destination']}"
        steps = (replace(steps[0], text=text), *steps[1:])
        return [replace(node, stage=replace(node.stage, steps=steps))]
    copies = [f"COPY --from={slot(1)} /{pattern} /"]
    empty = _node(group, "pinwheel-empty", [_SCRATCH, _SCRATCH], copies)
    return [empty, replace(node, inputs=(Ref("stage", empty.name), *node.inputs[1:]))]


def _large_ones(
    session: Session, members: Sequence[StageGroup], results: Mapping[Ref, Result]
) -> set[str]:
    """The components that, as last built, take longer to copy than their toolchain to walk."""
    images = {ref: one.identity for ref, one in results.items() if ref.kind != "pin"}
    sizes, large = session.engine.sizes_on_disk(images.values()), set()
    for member in members:
        past = session.store.load(TimeRecord, costs.time_key(member))
        toolchains = (sizes.get(images.get(node.inputs[0], ""), 0) for node in member.nodes)
        if past and (past.disk_bytes or 0) > max(toolchains) * _LARGE_PART_OF_TOOLCHAIN:
            large.add(member.root.name)
    return large


def _by_small_folders(group: StageGroup, node: Node, earlier: Mapping[str, Node]) -> list[Node]:
    """The node, after a stage for each COPY from the top of a toolchain. See `SMALL_FOLDER`."""
    added: list[Node] = []
    inputs, steps = [*node.inputs], []
    for step in node.stage.steps:
        copy = _COPY_FROM_TOP.fullmatch(step.text)
        source = inputs[int(copy["slot"])] if copy else _SCRATCH
        is_built_here = source.kind == "stage" and source.name in earlier
        if copy and is_built_here and not earlier[source.name].files_only:
            # The name is new each time, so that BuildKit has no older result for it.
            path, place = clean(copy["path"]), f"{SMALL_FOLDER}/{uuid.uuid4().hex}"
            first = f"COPY --from={slot(1)} /{path} {place}/{path}"
            added.append(_node(group, f"pinwheel-{uuid.uuid4().hex[:12]}", [source] * 2, [first]))
            text = f"COPY --from={slot(len(inputs))} {place}/{path} {copy['destination']}"
            inputs.append(Ref("stage", added[-1].name))
            step = replace(step, text=text)
        steps.append(step)
    stage = replace(node.stage, steps=tuple(steps))
    return [*added, replace(node, stage=stage, inputs=tuple(inputs))]


def _node(like: StageGroup, name: str, inputs: Sequence[Ref], copies: Sequence[str]) -> Node:
    root = like.root
    stage = replace(
        bare_stage(name, root.stage.line, root.stage.platform, tuple(inputs)),
        steps=tuple(Step("COPY", text, OWN_LINE) for text in copies),
        settings=root.stage.settings,
    )
    return Node(name, stage, tuple(inputs), {}, (), True, root.proxy_args)


def _folder(members: Sequence[StageGroup]) -> str:
    """Where the others lie among the files of the first, which has no reason to use this name."""
    return f".pinwheel-wave-{digest([member.root.name for member in members])[:16]}"


def build(call: Call, images: Mapping[Ref, Image]) -> list[Image]:
    """The image of each member of the call's group, which is `fused`. None is in the engine yet."""
    session, members = call.session, call.group.members

    def read(entries: Entries) -> list[Part]:
        parts = [_part(session, one, call.scratch / str(i)) for i, one in enumerate(members)]
        file_streams.split(entries, _folder(members), parts)
        return parts

    exact_times = not file_times.has_epoch(call.group)
    stream = partial(file_streams.build_to_stream, session.engine, read, exact_times)
    parts = call.run(stream, images, session.engine)
    if any(part.has_whiteout_names for part in parts):
        raise NotALayerError("a file whose name starts with .wh. would delete another.")
    return [_kept(session, member, part) for member, part in zip(members, parts)]


def _part(session: Session, group: StageGroup, stem: Path) -> Part:
    """One with real times for a later RUN needs a second layer, if an image links it too."""
    last = session.store.load(FramesRecord, _frames_key(group)) or FramesRecord("", {})
    earlier = frames.EarlierLayer(session.store.blobs.path(last.digest), last.index)
    own, linked = stem.with_suffix(".own"), stem.with_suffix(".linked")
    own_epoch, epoch = file_times.clamped_to(group), file_times.epoch(group)
    if group.is_linked and own_epoch != epoch:
        return Part([LayerWriter(own, own_epoch, True), LayerWriter(linked, epoch, False, earlier)])
    return Part([LayerWriter(own, own_epoch, True, earlier)])


def _frames_key(group: StageGroup) -> str:
    return f"{costs.time_key(group)} {frames.zstd_identity()}"


def _kept(session: Session, group: StageGroup, part: Part) -> Image:
    image = image_of(session, group, part, {"PATH": DEFAULT_PATH})
    if len(index := part.writers[-1].frames.index) > 1:  # A lone frame changes with any file.
        session.save(_frames_key(group), FramesRecord(part.layers()[-1].digest, index))
    return image


def image_of(session: Session, group: StageGroup, part: Part, env: Mapping[str, str]) -> Image:
    """Stores a group's files as an image of one layer."""
    blobs, own = session.store.blobs, part.layers()[0]
    config = {
        **platform_fields(group.root.stage.platform),
        "config": {"Env": [f"{name}={value}" for name, value in env.items()], "WorkingDir": "/"},
        "rootfs": {"type": "layers", "diff_ids": [own.diff_id]},
        "history": [{"created_by": "COPY / / # pinwheel"}],
    }
    manifest, data = own_images.documents(config, [own.descriptor], {own_images.COMPONENT: "1"})
    for writer, layer in zip(part.writers, part.layers()):
        blobs.keep(writer.path, layer.digest)
        if not writer.has_attributes_that_docker_drops:
            session.save(_key(manifest.digest, writer.epoch), _record(manifest.digest, layer))
    blobs.put(data)
    blobs.put(manifest.data)
    session.note_image(manifest.digest)
    session.save(manifest.digest, FilesRecord(part.files.value))
    if image := own_images.find(session, manifest.digest):
        return image
    raise BuildError(f"the layer of {group.root.name} was removed during the run.", "run again.")


def linked_layer(session: Session, image_id: str, epoch: int | None) -> Layer | None:
    """An image's files as the layer that `COPY --link --from=IMAGE / /` gives. None if it is gone.

    The layer is among the store's blobs.
    """
    blobs, key = session.store.blobs, _key(image_id, epoch)
    with session.store.lock(key):
        record = session.store.load(LayerRecord, key)
        if record and blobs.has(record.digest, record.size):
            return Layer(record.digest, record.size, record.diff_id)
        with session.store.scratch() as scratch:

            def read(entries: Entries) -> Layer:
                part = Part([LayerWriter(scratch / "layer", epoch, False)])
                file_streams.split(entries, "", [part])
                return part.layers()[0]

            if source := _own_layer(session, image_id):
                with layers.opened(source) as tar:
                    layer = read(file_streams.entries_of(tar))
            elif image := image_transfers.load(session, image_id):  # BuildKit made it.
                with session.log(f"layer {image_id}") as log:
                    layer = file_streams.image_to_stream(
                        session.engine, read, epoch is None, image, scratch, log
                    )
            else:
                return None
            blobs.keep(scratch / "layer", layer.digest)
        session.save(key, _record(image_id, layer))
    return layer


def _own_layer(session: Session, image_id: str) -> Path | None:
    """The file of a component that Pinwheel wrote, here or on another machine."""
    blobs = session.store.blobs
    if not blobs.image(image_id) and not session.engine.stored_image(image_id):
        own_images.download(session, image_id)
    manifest = blobs.image(image_id)
    if manifest and own_images.is_component(manifest):
        layer = manifest.blobs[1]["digest"]
        return blobs.path(layer) if blobs.is_sound(layer) else None
    return None


def _key(image_id: str, epoch: int | None) -> str:
    return f"layer {image_id} {epoch}"


def _record(image_id: str, layer: Layer) -> LayerRecord:
    return LayerRecord(layer.digest, layer.size, layer.diff_id, part_of=image_id)
