"""Makes an image that only links components by editing a manifest. No file is copied for it.

BuildKit builds the image's *frame* once: the same stage with a marker for each `COPY --link`. That
gives the base's layers, and the configuration and history just as Docker has them.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from pinwheel.dockerfile.stage import Ref, Step
from pinwheel.engine.client import Image
from pinwheel.execute import components, file_times, layer_compression, manifest_edits, own_images
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.oci.layers import Layer, is_zstd

MARKER = "PINWHEEL_LINK"  # An ARG, which leaves a line of history and nothing else.

_LINK = re.compile(
    r"COPY (--from=\0\d+\0 --link(=true)?|--link(=true)? --from=\0\d+\0) "
    r'([/.] /|\["[/.]", ?"/"\])'
)
# The steps that change only the configuration.
_SETTINGS = (
    *("ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER"),
    *("ONBUILD", "SHELL", "STOPSIGNAL", "USER", "VOLUME"),
)


@dataclass(frozen=True)
class Layout:
    frame: StageGroup
    links: Sequence[Ref | None]  # The components in order. None for a stage with no files.


def layout_of(group: StageGroup) -> Layout | None:
    """How a group links whole components to the root.

    None unless its steps are only that, and settings.
    """
    if file_times.has_epoch(group) != (file_times.epoch(group) is not None):
        return None
    base, stages = base_of(group)
    folded = {Ref("stage", node.name): node for node in group.nodes}
    nodes: list[Node] = []
    links: list[Ref | None] = []
    for node in (node for node in group.nodes if any(node.stage is one for one in stages)):
        if node.stage.reads_anything or node.stage.needs_frontend or node.lock:
            return None
        steps = []
        for step in node.stage.steps:
            if _LINK.fullmatch(step.text):
                source = _behind_aliases(node.inputs[min(step.slots)], folded)
                if source.kind != "scratch" and not (
                    source.is_built and group.dependencies.get(source)
                ):
                    return None
                links.append(None if source.kind == "scratch" else source)
                step = Step("ARG", f"ARG {MARKER}=1", step.line, ((MARKER, "1"),))
            # After a link, whether WORKDIR makes a folder depends on the component.
            elif step.keyword not in _SETTINGS and (step.keyword != "WORKDIR" or links):
                return None
            steps.append(step)
        stage = replace(
            node.stage, steps=tuple(steps), inputs=node.stage.inputs[:1], input_reads=()
        )
        nodes.append(replace(node, stage=stage, inputs=node.inputs[:1], pins=()))
    if not any(links) or base.kind in ("pin", "folder"):
        return None
    dependencies = {base: False} if base in group.dependencies else {}
    frame = replace(
        group, nodes=tuple(nodes), dependencies=dependencies, paths_read={}, is_copied=False
    )
    return Layout(frame, links)


def _behind_aliases(ref: Ref, folded: Mapping[Ref, Node]) -> Ref:
    while ref in folded and not folded[ref].stage.steps:
        ref = folded[ref].inputs[0]
    return ref


def assemble(
    session: Session,
    group: StageGroup,
    layout: Layout,
    frame: Image,
    dependencies: Mapping[Ref, Result],
) -> Image | Missing | None:
    """The image is put where its frame is. None if that cannot be done by an edit."""
    found = manifest_edits.documents_of(session, frame, keeps=True)
    if found is None:
        return None
    layers = _layers_of(session, group, layout, frame, dependencies)
    if gone := tuple(ref for ref, layer in layers.items() if layer is None):
        return Missing(gone)
    added = [layers[ref] if ref else None for ref in layout.links]
    config = _with_layers(json.loads(found[1]), added, is_dated=file_times.has_epoch(group))
    own = [layer.descriptor for layer in added if layer]
    manifest, data = own_images.documents(config, [*found[0].blobs[1:], *own], {})
    image = manifest_edits.put_beside(session, frame, manifest, data, own)
    if image and not any(map(is_zstd, manifest.blobs)):
        layer_compression.note_gzip(session, image.id)
    return image


def unpack_early(
    session: Session, group: StageGroup, layout: Layout, frame: Image, ready: Mapping[Ref, Result]
) -> None:
    """Has the engine unpack an image's first layers, while the component after them is built.

    It can only do that for an image. That one is no stage's result, and is left for pruning.
    """
    first = replace(layout, links=[*takewhile(lambda ref: not ref or ref in ready, layout.links)])
    layers = _layers_of(session, group, first, frame, ready).values()
    digests = [layer.digest for layer in layers if layer]
    with session.store.lock(f"unpack early {digests}"):  # Images often start alike.
        if not all(session.store.has("loaded", one) for one in digests):
            assemble(session, group, first, frame, ready)


def _layers_of(
    session: Session,
    group: StageGroup,
    layout: Layout,
    frame: Image,
    dependencies: Mapping[Ref, Result],
) -> dict[Ref, Layer | None]:
    """The layer of each linked component. None for one that is gone."""
    epoch = file_times.clamped_to(group)
    is_gzip = layer_compression.of_stored_image(session, group) == "gzip"

    def layer_of(ref: Ref) -> Layer | None:
        layer = components.linked_layer(session, dependencies[ref].identity, epoch)
        if layer and is_gzip:
            return layer_compression.converted(
                session, frame, layer.descriptor, layer.diff_id, "gzip"
            )
        return layer

    return {ref: layer_of(ref) for ref in filter(None, layout.links)}


def _with_layers(config: Any, added: Sequence[Layer | None], is_dated: bool) -> Any:
    """The frame's configuration, with a line of history in place of each marker."""
    history = config["history"]
    markers = [one for one in history if one.get("created_by") == f"ARG {MARKER}=1"]
    if not is_dated:  # The frame may be weeks old.
        config["created"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    for entry, layer in zip(markers[-len(added) :], added):
        entry["created_by"] = "COPY / / # buildkit"
        if layer:
            del entry["empty_layer"]
            entry["created"] = config["created"]
    own = [layer.diff_id for layer in added if layer]
    config["rootfs"]["diff_ids"] = [*(config["rootfs"].get("diff_ids") or ()), *own]
    return config
