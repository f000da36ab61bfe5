"""The documents that go with an image or a wheel. The same subject gives the same bytes."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from pinwheel.release.provenance import cyclonedx, slsa
from pinwheel.release.provenance.materials import Subject, materials

__all__ = ["LOCK_TYPE", "Document", "Subject", "documents"]

LOCK_TYPE = "application/vnd.pinwheel.lock+json"


@dataclass(frozen=True)
class Document:
    suffix: str
    media_type: str
    data: bytes
    summary: str = ""  # It stands in the list of attachments, where a search reads it.

    def moved_to(self, old: str, new: str) -> Document:
        """The document for an image that got the digest `new` only when it was pushed."""
        before, after = (digest.partition(":")[2].encode() for digest in (old, new))
        return replace(self, data=self.data.replace(before, after))


def documents(subject: Subject) -> list[Document]:
    listed = materials(subject)
    return [
        Document(".cdx.json", cyclonedx.MEDIA_TYPE, _encode(cyclonedx.bill(subject, listed))),
        Document(".intoto.json", slsa.MEDIA_TYPE, _encode(slsa.statement(subject, listed))),
    ]


def _encode(document: object) -> bytes:
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"
