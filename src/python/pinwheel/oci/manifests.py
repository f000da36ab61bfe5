"""Manifests and descriptors."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"

# The media types of manifests that hold no others.
SINGLE_MANIFESTS = (MANIFEST, DOCKER_MANIFEST)

_OCI = "application/vnd.oci.image"
# By each media type of OCI, Docker's for the same. It has none for zstd.
_DOCKER_TYPES = {
    MANIFEST: DOCKER_MANIFEST,
    INDEX: DOCKER_INDEX,
    f"{_OCI}.config.v1+json": "application/vnd.docker.container.image.v1+json",
    f"{_OCI}.layer.v1.tar+gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
_OCI_TYPES = {docker: oci for oci, docker in _DOCKER_TYPES.items()}
_IDENTITY = "pinwheel.image"


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def descriptor(media_type: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


# What an artifact has in place of a configuration.
EMPTY_BLOB = b"{}"
EMPTY = descriptor("application/vnd.oci.empty.v1+json", EMPTY_BLOB)


@dataclass(frozen=True)
class Manifest:
    media_type: str
    data: bytes

    @classmethod
    def of(cls, media_type: str, **fields: object) -> Manifest:
        whole = {"schemaVersion": 2, "mediaType": media_type, **fields}
        return cls(media_type, json.dumps(whole, sort_keys=True).encode())

    @property
    def digest(self) -> str:
        return digest_of(self.data)

    @cached_property
    def json(self) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.data)
        return found

    @property
    def blobs(self) -> list[dict[str, Any]]:
        """The configuration and the layers. An index has none."""
        return [*filter(None, [self.json.get("config")]), *(self.json.get("layers") or ())]

    @property
    def hosted_blobs(self) -> list[dict[str, Any]]:
        """Those that its registry has. A foreign layer, such as Windows' base, is at its `urls`."""
        return [blob for blob in self.blobs if not blob.get("urls")]

    @property
    def manifests(self) -> list[dict[str, Any]]:
        """The entries of an index."""
        return list(self.json.get("manifests") or ())

    @property
    def descriptor(self) -> dict[str, Any]:
        return descriptor(self.media_type, self.data)

    def with_media_types(self, of_docker: bool) -> Manifest:
        """The same with Docker's media types, or with OCI's. Its blobs do not change."""
        types = _DOCKER_TYPES if of_docker else _OCI_TYPES

        def renamed(entry: Mapping[str, Any]) -> dict[str, Any]:
            return {**entry, "mediaType": types.get(entry["mediaType"], entry["mediaType"])}

        if self.media_type not in types:
            return self
        fields = {name: value for name, value in self.json.items() if name != "mediaType"}
        if self.blobs:
            config, *layers = map(renamed, self.blobs)
            fields.update(config=config, layers=layers)
        return Manifest.of(types[self.media_type], **fields)

    def with_annotations(self, annotations: Mapping[str, str]) -> Manifest:
        own = self.json.get("annotations") or {}
        if annotations.items() <= own.items():
            return self
        return Manifest.of(self.media_type, **{**self.json, "annotations": {**own, **annotations}})

    def stands_for(self, image_id: str) -> bool:
        """Whether this is the manifest of that image.

        Docker's classic store knows an image by its configuration.
        """
        config, notes = self.json.get("config") or {}, self.json.get("annotations") or {}
        return image_id in (self.digest, config.get("digest"), notes.get(_IDENTITY))

    def standing_for(self, image_id: str) -> Manifest:
        """This manifest, marked as that of the same image in another compression."""
        if self.stands_for(image_id):
            return self
        notes = {**(self.json.get("annotations") or {}), _IDENTITY: image_id}
        return Manifest(self.media_type, json.dumps({**self.json, "annotations": notes}).encode())


def index_of(
    entries: Sequence[tuple[str, Manifest, Mapping[str, str]]], annotations: Mapping[str, str]
) -> Manifest:
    """An index. Each entry is a platform, its image's manifest, and the entry's annotations."""
    listed = [
        {
            **manifest.descriptor,
            "platform": described_platform(platform),
            **({"annotations": dict(notes)} if notes else {}),
        }
        for platform, manifest, notes in entries
    ]
    return Manifest.of(INDEX, manifests=listed).with_annotations(annotations)


def described_platform(platform: str) -> dict[str, str]:
    return dict(zip(("os", "architecture", "variant"), platform.split("/")))


def entry_for(index: Manifest, platform: str) -> str | None:
    """The digest of an index's image for a platform. Of its variants, any will do."""
    fitting: dict[str, str] = {}  # By variant.
    for entry in index.manifests:
        own = entry.get("platform", {})
        if f"{platform}/".startswith(f"{own.get('os')}/{own.get('architecture')}/"):
            fitting.setdefault(own.get("variant", ""), entry["digest"])
    return fitting.get("".join(platform.split("/")[2:])) or next(iter(fitting.values()), None)
