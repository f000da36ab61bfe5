"""Documents beside an image in its registry, as OCI referrers."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pinwheel.errors import RegistryError
from pinwheel.oci.repository import (
    EMPTY,
    EMPTY_BLOB,
    INDEX,
    MANIFEST,
    Manifest,
    Repository,
    descriptor,
)
from pinwheel.provenance.documents import Document

_LARGEST_DOCUMENT = 64 << 20
_ATTEMPTS = 10
# Between writing the list and checking it, so that a rival's write lands first.
_SETTLE_SECONDS = (0.1, 0.3)


def attach(repository: Repository, image: Manifest, documents: Sequence[Document]) -> None:
    listed = _listed(repository, image.digest) if documents else []
    known = {entry["digest"] for entry in listed}
    if entries := [entry for one in documents if (entry := _put(repository, image, one, known))]:
        _add_to_tag(repository, image.digest, entries)


def attached(repository: Repository, digest: str, media_type: str) -> Iterator[bytes]:
    entries = _listed(repository, digest)
    for name in sorted({e["digest"] for e in entries if e.get("artifactType") == media_type}):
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


def _listed(repository: Repository, digest: str) -> list[dict[str, Any]]:
    """A registry may have gained the referrers API since the tag was written."""
    return [*(repository.referrers(digest) or ()), *_tagged(repository, digest)]


def _put(
    repository: Repository, image: Manifest, document: Document, listed: set[str]
) -> dict[str, Any] | None:
    """The entry that the list under a tag needs, if any."""
    layer = descriptor(document.media_type, document.data)
    manifest = Manifest.of(
        MANIFEST,
        artifactType=document.media_type,
        config=EMPTY,
        layers=[
            {**layer, "annotations": {"org.opencontainers.image.title": f"image{document.suffix}"}}
        ],
        subject=descriptor(image.media_type, image.data),
    )
    repository.put_blob(EMPTY, EMPTY_BLOB)
    repository.put_blob(layer, document.data)
    if manifest.digest in listed and repository.digest(manifest.digest):
        return None
    # Only this answer tells: a registry without the API may still answer 200 for referrers.
    if repository.put_manifest(manifest):
        return None
    return {**descriptor(MANIFEST, manifest.data), "artifactType": document.media_type}


def _add_to_tag(repository: Repository, digest: str, entries: Sequence[dict[str, Any]]) -> None:
    """A tag has no compare-and-swap, so write back all that was ever seen until it stays."""
    wanted = {entry["digest"]: entry for entry in entries}
    for _ in range(_ATTEMPTS):
        listed = {entry["digest"]: entry for entry in _tagged(repository, digest)}
        if wanted.keys() <= listed.keys():
            return
        wanted.update(listed)
        index = Manifest.of(INDEX, manifests=[wanted[name] for name in sorted(wanted)])
        repository.put_manifest(index, _tag(digest))
        time.sleep(random.uniform(*_SETTLE_SECONDS))
    cause = f"others keep overwriting {repository.name.repository}:{_tag(digest)}."
    raise RegistryError(cause, "run again.")


def _tagged(repository: Repository, digest: str) -> list[dict[str, Any]]:
    index = repository.manifest(_tag(digest))
    if index and index.media_type != INDEX:
        cause = f"{repository.name.repository}:{_tag(digest)} is not a list of attachments."
        raise RegistryError(cause, "delete that tag: the OCI specification reserves it.")
    return index.manifests if index else []


def _tag(digest: str) -> str:
    return digest.replace(":", "-")
