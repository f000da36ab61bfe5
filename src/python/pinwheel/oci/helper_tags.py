"""The tags that hold something for an image, and that nobody pulls."""

from __future__ import annotations

import hashlib
import re

# cosign before version 3 keeps its signatures, attestations and bills under these.
COSIGN_SUFFIXES = (".sig", ".att", ".sbom")

_HELPER = re.compile(
    r"sha256-[0-9a-f]{64}(\.(image|sig|att|sbom|removing))?|pinwheel-claim-[0-9a-f]{32}"
)


def is_helper(tag: str) -> bool:
    return bool(_HELPER.fullmatch(tag))


def is_about_another(tag: str) -> bool:
    """Whether the tag holds documents, a claim or a mark for an image, and no image of its own."""
    return is_helper(tag) and not tag.endswith(".image")


def beside(digest: str, suffix: str = "") -> str:
    """The tag of something kept beside a digest.

    Without a suffix, the list of referrers on a registry that has no API for them.
    """
    return digest.replace(":", "-") + suffix


def holder(image_id: str) -> str:
    """An engine pushes only to a tag. This one also keeps a registry from collecting the image."""
    return beside(image_id, ".image")


def claim(tag: str) -> str:
    return f"pinwheel-claim-{hashlib.sha256(tag.encode()).hexdigest()[:32]}"


def removal_mark(digest: str) -> str:
    """The tag which says that this manifest is being deleted. See `oci.removal`."""
    return beside(digest, ".removing")


def marked_digest(tag: str) -> str | None:
    """The digest in a tag of `removal_mark`. None for any other tag."""
    match = re.fullmatch(r"sha256-([0-9a-f]{64})\.removing", tag)
    return f"sha256:{match[1]}" if match else None
