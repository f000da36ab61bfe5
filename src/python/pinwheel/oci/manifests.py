"""Manifests and descriptors."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"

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
    def manifests(self) -> list[dict[str, Any]]:
        """The entries of an index."""
        return list(self.json.get("manifests") or ())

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
