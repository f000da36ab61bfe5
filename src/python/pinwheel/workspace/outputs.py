"""The values of --output, and of a bake target's `output`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.engine.flag_values import IMAGE_OUTPUTS, parse_boolean, parse_output
from pinwheel.errors import InputError, suggest
from pinwheel.text import shorten

_KINDS = ("cacheonly", "local", "tar", *IMAGE_OUTPUTS)
_ANNOTATION = re.compile(r"annotation(?:-([a-z-]+))?(\[[^\]]*\])?\.(.+)")
_OBEYED = (
    *("compression", "dest", "force-compression", "name", "name-canonical", "oci-mediatypes"),
    *("push", "push-by-digest", "store", "tar", "type", "unpack"),
)
_NO_ATTESTATIONS = "Pinwheel makes none of buildx's attestations"
_NO_EFFECT = {
    "attestation-inline": _NO_ATTESTATIONS,
    "compression-level": "layers have BuildKit's default level",
    "dangling-name-prefix": "an image with no name has one of Pinwheel's",
    "oci-artifact": _NO_ATTESTATIONS,
    "registry.insecure": "a registry is insecure if Docker's daemon.json says so, or on loopback",
    "rewrite-timestamp": "SOURCE_DATE_EPOCH always sets the times, but of no open stage",
}
_REFUSED = {
    "context": "choose the engine with $DOCKER_CONTEXT.",
    "source-date-epoch": "give the build arg SOURCE_DATE_EPOCH.",
}


@dataclass(frozen=True)
class Export:
    """An output that is written to a file, a folder or standard output."""

    kind: str  # local, tar, oci or docker.
    destination: str  # `-` is standard output.
    is_folder: bool
    names: Sequence[str] = ()
    docker_types: bool = False  # Its media types are Docker's, and not OCI's.
    attributes: Mapping[str, str] = field(default_factory=dict)  # For BuildKit's own exporter.

    @classmethod
    def to_folder(cls, folder: Path) -> Export:
        return cls("local", str(folder), is_folder=True)

    @property
    def holds_image(self) -> bool:
        return self.kind in IMAGE_OUTPUTS

    @property
    def splits_platforms(self) -> bool:
        return parse_boolean(self.attributes.get("platform-split", "true"), "platform-split")

    def check(self, platforms: int) -> None:
        """Refuses what could not be written, before anything is built."""
        if self.kind == "docker" and platforms > 1:
            cause = f"an output of the type docker holds one platform, and there are {platforms}."
            raise InputError(cause, "give type=oci, or one --platform.")
        if self.destination == "-":
            if self.is_folder or os.isatty(1):
                what = "a folder" if self.is_folder else "an archive to a terminal"
                raise InputError(f"standard output cannot take {what}.", "give dest=PATH.")
        elif os.path.exists(self.destination) and os.path.isdir(self.destination) != self.is_folder:
            found, wanted = ("file", "folder") if self.is_folder else ("folder", "file")
            cause = f"this is a {found}, and the output is a {wanted}."
            raise InputError(cause, "give another dest=.", self.destination)


@dataclass
class Asked:
    """What the outputs of one build ask for."""

    kinds: set[str] = field(default_factory=set)
    names: list[str] = field(
        default_factory=list
    )  # In the engine, and but for these, in registries:
    unpushed_names: set[str] = field(default_factory=set)
    push: bool = False
    by_digest: bool = False  # A push sets no tag.
    docker_types: bool | None = None  # Of a push. None for whatever the engine has.
    load: bool = False
    is_stored: bool = False  # The engine gives the image its names, if it has the image.
    exports: list[Export] = field(default_factory=list)
    annotations: list[str] = field(default_factory=list)  # As for --annotation.
    compression: str = ""
    forces_compression: bool = False
    notes: list[str] = field(default_factory=list)  # On what has no effect.


def parse(texts: Iterable[str], tags: Sequence[str] = (), push: bool = False) -> Asked:
    """Reads outputs. As in buildx, `tags` replace each `name`, and `push` is for each image."""
    asked, pushed_names, layer_settings = Asked(), set[str](), set[tuple[object, ...]]()
    for text in filter(None, texts):
        attributes = parse_output(text)
        if (kind := attributes["type"]) not in _KINDS:
            raise InputError(f"{shorten(kind)} is no type of output.", suggest(kind, _KINDS))
        asked.kinds.add(kind)
        if kind in ("local", "tar"):
            own = {
                name: value for name, value in attributes.items() if name not in ("type", "dest")
            }
            asked.exports.append(_export(attributes, is_folder=kind == "local", attributes=own))
        elif kind != "cacheonly":
            layer_settings.add(_read_image_settings(asked, attributes))
            names = [] if tags else list(filter(None, attributes.get("name", "").split(",")))
            if _read_destination(asked, attributes, names, push):
                pushed_names.update(names)
    if len(layer_settings) > 1:
        cause = "these outputs differ in their compression or annotations, and a run has one image."
        raise InputError(cause, "give the others in a second run, which builds nothing again.")
    if sum(export.destination == "-" for export in asked.exports) > 1:
        raise InputError("two outputs are written to standard output.", "give one a dest=.")
    asked.unpushed_names = set(asked.names) - pushed_names if asked.push else set()
    if asked.by_digest and asked.unpushed_names:
        cause = f"a run that pushes by digest names no image, such as {min(asked.unpushed_names)}."
        raise InputError(cause, "give that name in a second run, which builds nothing again.")
    return asked


def _read_destination(
    asked: Asked, attributes: Mapping[str, str], names: Sequence[str], push: bool
) -> bool:
    """Reads where an output of an image goes. Gives whether that is a registry."""
    kind, is_oci = attributes["type"], _switch(attributes, "oci-mediatypes", default=True)
    if kind == "oci" or (kind == "docker" and attributes.get("dest")):
        is_folder = not _switch(attributes, "tar", default=True)
        asked.exports.append(_export(attributes, is_folder, names=names, docker_types=not is_oci))
        return False
    is_pushed = kind == "registry" or _switch(attributes, "push", default=False)
    is_pushed |= push and kind == "image"
    by_digest = is_pushed and _switch(attributes, "push-by-digest", default=False)
    if is_pushed:
        docker_types = not is_oci if "oci-mediatypes" in attributes else None
        if asked.push and (asked.by_digest, asked.docker_types) != (by_digest, docker_types):
            cause = "two outputs push in different ways."
            raise InputError(cause, "give one in a second run, which builds nothing again.")
        asked.push, asked.by_digest, asked.docker_types = True, by_digest, docker_types
    elif not is_oci:
        asked.notes.append("oci-mediatypes=false has no effect on an image in the engine.")
    asked.names += names
    asked.load |= kind == "docker"
    asked.is_stored |= not by_digest and _switch(attributes, "store", default=True)
    return is_pushed


def _read_image_settings(asked: Asked, attributes: Mapping[str, str]) -> tuple[object, ...]:
    """Reads what an output says of the image itself, and gives that."""
    annotations = []
    for name, value in attributes.items():
        if found := _ANNOTATION.fullmatch(name):
            annotations.append(f"{found[1] or 'manifest'}{found[2] or ''}:{found[3]}={value}")
        elif name in _NO_EFFECT:
            asked.notes.append(f"{name}= of an output has no effect: {_NO_EFFECT[name]}.")
        elif name in _REFUSED:
            raise InputError(f"Pinwheel cannot obey {name}= of an output.", _REFUSED[name])
        elif name not in _OBEYED:
            asked.notes.append(f"{shorten(name)}= of an output has no effect: it is unknown.")
    compression = attributes.get("compression", "")
    if compression not in ("", "gzip", "zstd"):
        cause = f"Pinwheel cannot write layers with compression={shorten(compression)}."
        raise InputError(cause, "give gzip or zstd.")
    if not _switch(attributes, "oci-mediatypes", default=True):
        if compression == "zstd":
            raise InputError("Docker has no media type for zstd.", "give oci-mediatypes=true.")
        compression = "gzip"
    asked.annotations, asked.compression = annotations, compression or asked.compression
    asked.forces_compression |= _switch(attributes, "force-compression", default=False)
    return compression == "zstd", *sorted(annotations)


def _export(
    output: Mapping[str, str],
    is_folder: bool,
    *,
    names: Sequence[str] = (),
    docker_types: bool = False,
    attributes: Mapping[str, str] | None = None,
) -> Export:
    destination = output.get("dest") or "-"
    return Export(output["type"], destination, is_folder, names, docker_types, attributes or {})


def _switch(attributes: Mapping[str, str], name: str, default: bool) -> bool:
    return parse_boolean(attributes[name], name) if name in attributes else default
