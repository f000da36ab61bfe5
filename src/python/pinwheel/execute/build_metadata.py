"""What buildx's --iidfile and --metadata-file say of an image."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.execute import manifest_edits
from pinwheel.execute.session import Session
from pinwheel.oci.manifests import Manifest, described_platform


def docker_id(session: Session, image_id: str, written: Manifest | None) -> str:
    """What `docker run` takes. For an index, or an image that the engine lacks, the digest.

    Each image store has its own kind of id, and an engine of the other may have built the image.
    """
    if written and (session.engine.has_containerd_store or not written.blobs):
        return written.digest
    if image := session.engine.stored_image(image_id):
        return image.engine_id
    return written.digest if written else image_id


def describe(
    session: Session, image_id: str, platform: str, names: Sequence[str], written: Manifest | None
) -> dict[str, object]:
    """`written` is the manifest or the index that was pushed or exported, if any was."""
    digest = written.digest if written else docker_id(session, image_id, None)
    found: dict[str, object] = {"containerimage.digest": digest}
    if not (written or session.engine.has_containerd_store):
        found["containerimage.config.digest"] = digest
    elif manifest := written or _in_engine(session, image_id):
        descriptor = manifest.descriptor
        if manifest.blobs:
            found["containerimage.config.digest"] = manifest.blobs[0]["digest"]
            descriptor["platform"] = described_platform(platform)
        found["containerimage.descriptor"] = descriptor
    if names:
        found["image.name"] = ",".join(names)
    return dict(sorted(found.items()))


def _in_engine(session: Session, image_id: str) -> Manifest | None:
    image = session.engine.stored_image(image_id)
    documents = image and manifest_edits.documents_of(session, image, keeps=False)
    return documents[0] if documents else None
