"""Documents beside an image in its registry, as OCI referrers."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pinwheel.errors import RegistryError
from pinwheel.oci import helper_tags
from pinwheel.oci.repository import (
    EMPTY,
    EMPTY_BLOB,
    INDEX,
    MANIFEST,
    Manifest,
    Repository,
    descriptor,
)
from pinwheel.release.provenance.attached_files import Document

_LARGEST_DOCUMENT = 64 << 20
_SUMMARY = "pinwheel.summary"
_ATTEMPTS = 10
# Between writing the list and checking it, so that a rival's write lands first.
_SETTLE_SECONDS = (0.1, 0.3)


def attach(repository: Repository, image: Manifest, documents: Sequence[Document]) -> list[str]:
    """Returns the digest of the manifest that holds each document."""
    known = {entry["digest"] for entry in listed(repository, image.digest)} if documents else set()
    manifests = [_manifest_of(document, image) for document in documents]
    entries = (_put(repository, *pair, known) for pair in zip(documents, manifests))
    if unlisted := [entry for entry in entries if entry]:
        add_to_tag(repository, image.digest, unlisted)
    return [manifest.digest for manifest in manifests]


def attached(repository: Repository, digest: str, media_type: str) -> Iterator[bytes]:
    return documents_in(repository, listed(repository, digest), media_type)


def documents_in(
    repository: Repository,
    entries: Sequence[dict[str, Any]],
    media_type: str,
    is_brief: bool = False,
) -> Iterator[bytes]:
    """The attached documents of one type.

    With `is_brief`, a document's summary stands for it, and costs no request.
    """
    wanted = {
        entry["digest"]: entry for entry in entries if entry.get("artifactType") == media_type
    }
    for name, entry in sorted(wanted.items()):
        if is_brief and (summary := (entry.get("annotations") or {}).get(_SUMMARY)):
            yield str(summary).encode(errors="replace")
            continue
        manifest = repository.manifest(name)
        layers = manifest.json.get("layers", ()) if manifest else ()
        found = [
            repository.read_blob(layer["digest"])
            for layer in layers
            if layer["mediaType"] == media_type and layer["size"] <= _LARGEST_DOCUMENT
        ]
        # To skip it would pass off some of the answers as all of them.
        if manifest is None or None in found:
            cause = f"the attachment {repository.name.repository}@{name} is missing or damaged."
            raise RegistryError(cause, "publish again from the commit that attached it.")
        yield from filter(None, found)


def listed(repository: Repository, digest: str) -> list[dict[str, Any]]:
    """A registry may have gained the referrers API since the tag was written."""
    return [*(repository.referrers(digest) or ()), *tagged(repository, digest)]


def _manifest_of(document: Document, image: Manifest) -> Manifest:
    layer = descriptor(document.media_type, document.data)
    return Manifest.of(
        MANIFEST,
        artifactType=document.media_type,
        config=EMPTY,
        layers=[
            {**layer, "annotations": {"org.opencontainers.image.title": f"image{document.suffix}"}}
        ],
        subject=descriptor(image.media_type, image.data),
        **_annotations(document),
    )


def _annotations(document: Document) -> dict[str, dict[str, str]]:
    return {"annotations": {_SUMMARY: document.summary}} if document.summary else {}


def _put(
    repository: Repository, document: Document, manifest: Manifest, known: set[str]
) -> dict[str, Any] | None:
    """Pushes a document. Returns the entry that the list under a tag needs, if any."""
    repository.put_blob(EMPTY, EMPTY_BLOB)
    repository.put_blob(descriptor(document.media_type, document.data), document.data)
    if manifest.digest in known and repository.digest(manifest.digest):
        return None
    # Only this answer tells: a registry without the API may still answer 200 for referrers.
    if repository.put_manifest(manifest):
        return None
    entry = descriptor(MANIFEST, manifest.data)
    return {**entry, "artifactType": document.media_type, **_annotations(document)}


def add_to_tag(repository: Repository, digest: str, entries: Sequence[dict[str, Any]]) -> None:
    """A tag has no compare-and-swap, so write back all that was ever seen until it stays."""
    wanted = {entry["digest"]: entry for entry in entries}
    for _ in range(_ATTEMPTS):
        there = {entry["digest"]: entry for entry in tagged(repository, digest)}
        if wanted.keys() <= there.keys():
            return
        wanted.update(there)
        index = Manifest.of(INDEX, manifests=[wanted[name] for name in sorted(wanted)])
        repository.put_manifest(index, helper_tags.beside(digest))
        time.sleep(random.uniform(*_SETTLE_SECONDS))
    cause = f"others keep overwriting {repository.name.repository}:{helper_tags.beside(digest)}."
    raise RegistryError(cause, "run again.")


def tagged(repository: Repository, digest: str) -> list[dict[str, Any]]:
    index = repository.manifest(helper_tags.beside(digest))
    if index and index.media_type != INDEX:
        name = f"{repository.name.repository}:{helper_tags.beside(digest)}"
        cause = f"{name} is not a list of attachments."
        raise RegistryError(cause, "delete that tag: the OCI specification reserves it.")
    return index.manifests if index else []
