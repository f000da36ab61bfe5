"""Where an image is, and moving images and records between the engine and the shared store."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pinwheel.builds import file_times
from pinwheel.builds.session import Session
from pinwheel.cache.records import Kind, OriginRecord, StageRecord
from pinwheel.engine.client import Engine, Image, image_at, stored_name
from pinwheel.errors import RegistryBusyError, RegistryError
from pinwheel.oci import names
from pinwheel.text import shorten

if TYPE_CHECKING:
    from pinwheel.oci.repository import Manifest, Repository


def find(session: Session, ids: Iterable[str]) -> dict[str, Image]:
    """Those that exist now, in the engine or else in a registry."""
    wanted = set(ids)
    # A stored name is a tag like any other, so check that nobody has moved it.
    local = session.engine.images(map(stored_name, wanted))
    found = {image.id: image for image in local if image.is_stored and image.id in wanted}
    if session.settings.shared and (others := wanted - found.keys()):
        with ThreadPoolExecutor(8) as pool:
            remote = pool.map(lambda image_id: find_shared(session, image_id), others)
        found.update((image.id, image) for image in remote if image)
    return found


def find_shared(session: Session, image_id: str) -> Image | None:
    try:
        return _find_shared(session, image_id)
    except RegistryBusyError as error:
        session.warnings.append(f"A base could not be looked up: {error}")
        return None


def _find_shared(session: Session, image_id: str) -> Image | None:
    """Raises if a base's own registry is busy, so that no writer takes the base for lost."""
    with session.sharing() as shared:
        if shared and (image := _whole(shared.repository, image_id, "")):
            return image
    if session.settings.shared and (origin := session.load(OriginRecord, image_id)):
        return at_origin(origin.name, image_id, origin.platform)
    return None


def at_origin(name: str, image_id: str, platform: str) -> Image | None:
    """A base in the registry that it came from. Raises if that is too busy to tell."""
    from pinwheel.oci.repository import Repository

    parsed = names.parse(name)
    try:
        return None if parsed.is_local else _whole(Repository(parsed), image_id, platform)
    except RegistryBusyError:
        raise
    except RegistryError:  # Out of our reach, and so likely out of the team's.
        return None


def _whole(repository: Repository, image_id: str, platform: str) -> Image | None:
    manifest = repository.image(image_id, platform) if platform else _first(repository, image_id)
    if manifest is None or not repository.is_whole(manifest):
        return None
    config = repository.read_blob(manifest.blobs[0]["digest"])
    place = f"{repository.name.repository}@{image_id}"
    return image_at(place, image_id, json.loads(config)) if config else None


def _first(repository: Repository, image_id: str) -> Manifest | None:
    """A base from `docker build` is an index: the image, then its attestations."""
    found = repository.manifest(image_id)
    if found and found.manifests:
        found = repository.manifest(found.manifests[0]["digest"])
    return found if found and found.blobs else None


def load(session: Session, image_id: str, engine: Engine | None = None) -> Image | None:
    """Brings an image to an engine, by default ours. None if no registry can give it."""
    engine = engine or session.engine
    # Of two pulls at once, one would remove the name that the other is about to read.
    with session.store.lock(f"load {image_id}"):
        image = engine.image(stored_name(image_id))
        if image and image.id == image_id:
            return image
        remote = find_shared(session, image_id)
        if remote is None:
            return None
        is_named = engine.image(remote.place) is not None
        pulled = engine.attempt("pull", "--quiet", f"--platform={remote.platform}", remote.place)
        if pulled.returncode:
            session.warnings.append(f"Cannot pull {remote.place}: {shorten(pulled.stderr, 300)}")
            return None
        image = engine.keep(remote.place)
        if not is_named:  # Else the user's own tags in that repository would go too.
            engine.untag(remote.place)
    return image if image.id == image_id else None


def push(engine: Engine, image_id: str, name: str) -> None:
    engine.tag(stored_name(image_id), name)
    result = engine.attempt("push", "--quiet", name)
    if result.returncode:
        fix = "check the registry and `docker login`."
        raise RegistryError(f"cannot push {name}: {shorten(result.stderr, 300)}.", fix)


def share_image(session: Session, image_id: str) -> Image | None:
    """The image in a registry, once it is there."""
    with session.store.lock(f"push {image_id}"), session.sharing(write=True) as shared:
        if shared is None:
            return None
        if image := _find_shared(session, image_id):
            return image
        if session.settings.shared and (image := session.engine.image(stored_name(image_id))):
            name = shared.named(shared.image_tag(image_id))
            try:
                push(session.engine, image_id, name)
            finally:
                session.engine.untag(name)
            # A registry takes a manifest only once it has the blobs.
            if shared.manifest(image_id):
                place = f"{shared.repository.name.repository}@{image_id}"
                return replace(image, tags=(), place=place)
    return None


def share(
    session: Session, kind: Kind, key: str, is_new: bool = True, file: Path | None = None
) -> None:
    """Copies a record of ours to the shared store, after the image or file that it names.

    An old one does not replace the team's, on which other results may already rest.
    """
    record = session.store.get(kind, key)
    if not record or not session.is_unshared(record):
        return
    value = {name: item for name, item in record.items() if name not in ("run", "shared")}
    with session.sharing(write=True) as shared:
        assert shared
        place = session.settings.shared
        theirs = None if is_new else shared.get(kind, key)
        stage = StageRecord.of(theirs) if kind == "stage" else None
        is_outdated = stage and not file_times.is_trusted(stage, value.get("compares_times"))
        if is_outdated or not _is_usable(session, theirs):
            if not is_new and shared.is_unreadable(kind, key):
                cause = "The shared store answers 500 for a record, which is left as it is."
                session.warnings.append(f"{cause} If that lasts, --pinwheel-refresh replaces it.")
                return
            if "image" in value and not share_image(session, value["image"]):
                return
            shared.put(kind, key, value, file)
        session.store.put(kind, key, {**record, "shared": place})


def _is_usable(session: Session, value: Mapping[str, Any] | None) -> bool:
    return value is not None and (
        "image" not in value or bool(_find_shared(session, value["image"]))
    )
