"""Giving the images of several platforms one name in registries. Every step can be run again.

Each image of a release's index has a tag, since some registries collect what has none.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable

from pinwheel.execute.session import Session
from pinwheel.oci import helper_tags, names
from pinwheel.oci.manifests import described_platform, index_of
from pinwheel.oci.repository import Manifest, Repository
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
from pinwheel.release.push_form import PushForm
from pinwheel.release.read_back import ReadBack


@dataclass(frozen=True)
class IndexRelease:
    images: Mapping[str, ImageRelease]  # By platform. They have no names of their own.
    names: Sequence[str]
    movable: Sequence[str]
    annotations: Mapping[str, str] = field(default_factory=dict)
    image_file: Path | None = None
    signer: Signer | None = None
    form: PushForm | None = None
    # By platform, the annotations of its entry.
    entry_annotations: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def sets_tags(self) -> bool:
        return not (self.form and self.form.by_digest)


def check_index(session: Session, release: IndexRelease) -> None:
    places, before, others = _survey(session, release)
    new = (place for text, place in places.items() if text in others or not before[text])
    check_places(new, release.signer)


def _survey(
    session: Session, release: IndexRelease
) -> tuple[dict[str, Repository], dict[str, Manifest | None], dict[str, Manifest]]:
    places = {text: Repository(names.parse(text), session.access, True) for text in release.names}
    before = {
        text: place.manifest(place.name.reference) if release.sets_tags else None
        for text, place in places.items()
    }
    others = {
        text: old
        for text, old in before.items()
        if old and not _is_ours(session, release, places[text], old)
    }
    refuse_moves(others, release.movable, "another index")
    return places, before, others


def push_index(
    session: Session, release: IndexRelease, say: Callable[[str], object] = lambda _: None
) -> list[Manifest]:
    """Gives the index that each name has. No name is set until all images are in all places."""
    places, before, others = _survey(session, release)
    repositories = list(dict.fromkeys(place.name.repository for place in places.values()))
    pushed = {
        platform: dict(zip(repositories, _push_entry(session, image, repositories)))
        for platform, image in sorted(release.images.items())
    }
    indexes = []
    for text, place in places.items():
        entries = [
            (platform, own[place.name.repository], release.entry_annotations.get(platform, {}))
            for platform, own in pushed.items()
        ]
        index = (release.form or PushForm()).applied(index_of(entries, release.annotations))
        old = before[text]
        is_there = bool(old and old.digest == index.digest)
        if not place.digest(index.digest):
            place.put_manifest(index)
        ReadBack().require_manifest(place, index.digest)  # `push_image` has read its images.
        if release.signer:
            release.signer.sign(Published(place, index.digest))
        if release.sets_tags:
            set_tag(place, index, not old and text not in release.movable)
        moved = f", moved from {others[text].digest}" if text in others else ""
        say(f"{'already there:' if is_there else 'pushed'} {text}@{index.digest}{moved}")
        if text in others:
            say(undoing(place, others[text].digest))
        indexes.append(index)
    return indexes


def _push_entry(
    session: Session, image: ImageRelease, repositories: Sequence[str]
) -> list[Manifest]:
    if image.form:
        by_digest = replace(image.form, by_digest=True)
        return push_image(session, replace(image, names=repositories, form=by_digest))
    tagged = [f"{repository}:{helper_tags.holder(image.image_id)}" for repository in repositories]
    return push_image(session, replace(image, names=tagged, movable=tagged))


def _is_ours(session: Session, release: IndexRelease, place: Repository, old: Manifest) -> bool:
    if old.json.get("annotations", {}) != release.annotations:
        return False
    for platform, image in release.images.items():
        entries = (
            one for one in old.manifests if one.get("platform") == described_platform(platform)
        )
        manifest = next((place.manifest(entry["digest"]) for entry in entries), None)
        if manifest is None or not Publisher(session, image).is_ours(manifest):
            return False
    return len(old.manifests) == len(release.images)
