"""Giving an image its names in registries. Every step can be run again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

from pinwheel.builds import sharing
from pinwheel.builds.session import Session
from pinwheel.engine.client import stored_name
from pinwheel.errors import BuildError, RegistryError
from pinwheel.oci import names
from pinwheel.oci.repository import Manifest, Repository
from pinwheel.provenance.attachments import attach
from pinwheel.provenance.documents import Document


@dataclass(frozen=True)
class ImageRelease:
    image_id: str
    names: Sequence[str]
    movable: Sequence[str]  # Those of the names that may already mean another image.
    documents: Sequence[Document] = ()


def publish_image(session: Session, release: ImageRelease) -> None:
    push_image(session, release, print)


def push_image(
    session: Session, release: ImageRelease, say: Callable[[str], object] = lambda _: None
) -> None:
    places = {text: Repository(names.parse(text)) for text in release.names}
    before = {text: place.manifest(place.name.reference) for text, place in places.items()}
    others = {text: old for text, old in before.items() if old and not _is(old, release.image_id)}
    if taken := [text for text in others if text not in release.movable]:
        listed = "".join(f"\n  {text} is {others[text].digest}" for text in taken)
        cause = f"nothing was pushed, since a release tag would move to {release.image_id}:{listed}"
        fix = "release another version, or move it with --pinwheel-publish-move-tags."
        raise BuildError(cause, fix)

    for text, place in places.items():
        old = before[text]
        is_there = bool(old and text not in others and place.is_whole(old))
        if not is_there:
            _push(session, release.image_id, text, place)
        manifest = place.manifest(place.name.reference)
        if not (manifest and _is(manifest, release.image_id) and place.is_whole(manifest)):
            raise BuildError(f"after its push, {text} is not our image.", "run again.")
        attach(place, manifest, release.documents)
        session.record("published", text, image=release.image_id)
        moved = f", moved from {others[text].digest}" if text in others else ""
        say(f"{'already there:' if is_there else 'pushed'} {text}@{manifest.digest}{moved}")


def _is(manifest: Manifest, image_id: str) -> bool:
    """Docker's older image store knows an image by its configuration."""
    return image_id in (manifest.digest, manifest.json.get("config", {}).get("digest"))


def _push(session: Session, image_id: str, text: str, place: Repository) -> None:
    """By the cheapest way: a manifest alone, links to blobs, the engine's push, or a copy."""
    manifest = place.manifest(image_id)
    if manifest and place.is_whole(manifest):
        place.put_manifest(manifest, place.name.reference)
        return
    is_local = session.engine.image(stored_name(image_id)) is not None
    source = manifest = None
    with session.sharing() as shared:
        if shared and (shared.repository.name.registry == place.name.registry or not is_local):
            source, manifest = shared.repository, shared.repository.manifest(image_id)
    if source and manifest:
        try:
            place.copy_blobs(source, manifest)
            place.put_manifest(manifest, place.name.reference)
            return
        except RegistryError as error:
            if not is_local:
                fix = f"{error.fix} If the shared store is at fault, give --pinwheel-load."
                raise RegistryError(error.cause, fix) from None
    if not is_local:
        raise BuildError(f"the image for {text} is gone.", "run again.")
    sharing.push(session.engine, image_id, text)
