"""Giving the images of several platforms one name in registries. Every step can be run again.

Each image of an index has a tag, since an engine pushes only to a tag, and some registries collect
what has none.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable

from pinwheel.errors import BuildError
from pinwheel.execute.session import Session
from pinwheel.oci import helper_tags, names
from pinwheel.oci.repository import INDEX, Manifest, Repository, descriptor
from pinwheel.release.cosign import Signer
from pinwheel.release.image_push import (
    ImageRelease,
    Publisher,
    check_places,
    push_image,
    refuse_moves,
    set_tag,
    undoing,
)
from pinwheel.release.provenance.published import Published
from pinwheel.release.read_back import ReadBack


@dataclass(frozen=True)
class IndexRelease:
    images: Mapping[str, ImageRelease]  # By platform. They have no names of their own.
    names: Sequence[str]
    movable: Sequence[str]
    annotations: Mapping[str, str] = field(default_factory=dict)
    image_file: Path | None = None
    signer: Signer | None = None


def check_index(session: Session, release: IndexRelease) -> None:
    places, before, others = _survey(session, release)
    new = (place for text, place in places.items() if text in others or not before[text])
    check_places(new, release.signer)


def _survey(
    session: Session, release: IndexRelease
) -> tuple[dict[str, Repository], dict[str, Manifest | None], dict[str, Manifest]]:
    places = {text: Repository(names.parse(text), session.access, True) for text in release.names}
    before = {text: place.manifest(place.name.reference) for text, place in places.items()}
    others = {
        text: old
        for text, old in before.items()
        if old and not _is_ours(session, release, places[text], old)
    }
    refuse_moves(others, release.movable, "another index")
    return places, before, others


def push_index(
    session: Session, release: IndexRelease, say: Callable[[str], object] = lambda _: None
) -> str:
    """Gives the digest of the first name. No name is set until all images are in all places."""
    places, before, others = _survey(session, release)
    repositories = {place.name.repository: place for place in places.values()}
    entries: dict[str, list[dict[str, Any]]] = {repository: [] for repository in repositories}
    for platform, image in sorted(release.images.items()):
        tag = helper_tags.holder(image.image_id)
        own = [f"{repository}:{tag}" for repository in repositories]
        push_image(session, replace(image, names=own, movable=own))
        for repository, place in repositories.items():
            if (manifest := place.manifest(tag)) is None:
                raise BuildError(f"after its push, {repository}:{tag} is gone.", "run again.")
            entry = descriptor(manifest.media_type, manifest.data)
            entries[repository].append({**entry, "platform": _described(platform)})
    digests = []
    for text, place in places.items():
        notes = {"annotations": dict(release.annotations)} if release.annotations else {}
        index = Manifest.of(INDEX, manifests=entries[place.name.repository], **notes)
        old = before[text]
        is_there = bool(old and old.digest == index.digest)
        if not place.digest(index.digest):
            place.put_manifest(index)
        ReadBack().require_manifest(place, index.digest)  # `push_image` has read its images.
        if release.signer:
            release.signer.sign(Published(place, index.digest))
        set_tag(place, index, not old and text not in release.movable)
        moved = f", moved from {others[text].digest}" if text in others else ""
        say(f"{'already there:' if is_there else 'pushed'} {text}@{index.digest}{moved}")
        if text in others:
            say(undoing(place, others[text].digest))
        digests.append(index.digest)
    return digests[0]


def _described(platform: str) -> dict[str, str]:
    return dict(zip(("os", "architecture", "variant"), platform.split("/")))


def _is_ours(session: Session, release: IndexRelease, place: Repository, old: Manifest) -> bool:
    if old.json.get("annotations", {}) != release.annotations:
        return False
    for platform, image in release.images.items():
        entries = (one for one in old.manifests if one.get("platform") == _described(platform))
        manifest = next((place.manifest(entry["digest"]) for entry in entries), None)
        if manifest is None or not Publisher(session, image).is_ours(manifest):
            return False
    return len(old.manifests) == len(release.images)
