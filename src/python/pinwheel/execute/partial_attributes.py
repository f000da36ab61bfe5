"""Keeps the `user.*` attributes of a partial image's files, which a later RUN can see.

BuildKit writes none into a layer. So they would be gone after a prune, and on another machine.
"""

from __future__ import annotations

from contextlib import suppress

from pinwheel.cache.records import FilesRecord
from pinwheel.engine import contents, file_streams
from pinwheel.engine.buildx import OneOutputError
from pinwheel.engine.client import Image
from pinwheel.engine.file_streams import Entries, Part
from pinwheel.execute import cache_miss, components
from pinwheel.execute.build_keys import files_key
from pinwheel.execute.buildkit_call import Call
from pinwheel.graph.copied_paths import how_copied
from pinwheel.graph.stage_groups import PathRead
from pinwheel.oci.layers import CAPABILITIES, LayerWriter


def kept(call: Call, image: Image) -> Image:
    """The image that was just built or, if it has such attributes, one whose layer holds them."""
    session, group = call.session, call.group
    if not (group.is_read_later and cache_miss.makes_own_layers(session)):
        return image
    reads = tuple(PathRead(path, how_copied(path)) for path in group.copied_paths)
    files = contents.files_read(session.engine, image.name, call.scratch, reads)
    if any(name != CAPABILITIES for file in files for name, _ in file.attributes):
        with suppress(OneOutputError):
            return _as_one_layer(call, image)
    # A consumer is keyed by this, and need not read the files again.
    session.save(files_key(image.id, reads), FilesRecord(contents.hash_of(files), image.id))
    return image


def _as_one_layer(call: Call, image: Image) -> Image:
    session = call.session

    def read(entries: Entries) -> Part:
        part = Part([LayerWriter(call.scratch / "layer", None, all_attributes=True)])
        file_streams.split(entries, "", [part])
        return part

    with session.log(f"layer {image.id}") as log:
        part = file_streams.image_to_stream(session.engine, read, True, image, call.scratch, log)
    return components.image_of(session, call.group, part, image.env)
