"""What buildx's --metadata-file says of an image."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.execute import manifest_edits
from pinwheel.execute.session import Session
from pinwheel.oci.manifests import Manifest, described_platform


def describe(
    session: Session, image_id: str, platform: str, names: Sequence[str], written: Manifest | None
) -> dict[str, object]:
    """`written` is the manifest or the index that was pushed or exported, if any was."""
    found: dict[str, object] = {"containerimage.digest": image_id}
    if not (written or session.engine.has_containerd_store):
        found["containerimage.config.digest"] = image_id
    elif manifest := written or _in_engine(session, image_id):
        descriptor = manifest.descriptor
        if manifest.blobs:
            found["containerimage.config.digest"] = manifest.blobs[0]["digest"]
            descriptor["platform"] = described_platform(platform)
        found["containerimage.descriptor"] = descriptor
        found["containerimage.digest"] = manifest.digest
    if names:
        found["image.name"] = ",".join(names)
    return dict(sorted(found.items()))


def _in_engine(session: Session, image_id: str) -> Manifest | None:
    image = session.engine.stored_image(image_id)
    documents = image and manifest_edits.documents_of(session, image, keeps=False)
    return documents[0] if documents else None
