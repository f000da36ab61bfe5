"""Where an image is, and moving images and records between the engine and the shared store."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pinwheel.cache import older_records
from pinwheel.cache.records import Kind, OriginRecord, StageRecord
from pinwheel.engine import transfers, whole_pulls
from pinwheel.engine.client import Engine, Image, image_at, stored_name
from pinwheel.errors import (
    ImmutableTagError,
    RegistryBusyError,
    RegistryError,
    RegistryUnavailableError,
)
from pinwheel.execute import damaged_layers, own_images, private_images
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.oci import names
from pinwheel.oci.access import Access

if TYPE_CHECKING:
    from pinwheel.cache.shared import SharedStore
    from pinwheel.oci.repository import Manifest, Repository


def find(session: Session, ids: Iterable[str]) -> dict[str, Image]:
    """The images that BuildKit can read now: in the engine, or else in a registry."""
    wanted = set(ids)
    found = session.engine.stored(wanted)
    found.update(own_images.load(session, wanted - found.keys()))
    if session.settings.shared_store and (others := wanted - found.keys()):
        with ThreadPoolExecutor(8) as pool:
            remote = pool.map(lambda image_id: find_shared(session, image_id), others)
        found.update((image.id, image) for image in remote if image)
    return found


def existing(session: Session, ids: Iterable[str]) -> dict[str, Image]:
    """The images that `find` gives, but one that is among the store's blobs is left there."""
    wanted = set(ids)
    found = {one: image for one in wanted if (image := own_images.find(session, one))}
    return {**found, **find(session, wanted - found.keys())}


def find_shared(session: Session, image_id: str) -> Image | None:
    try:
        return _find_shared(session, image_id)
    except RegistryBusyError as error:
        session.warnings.append(f"A base could not be looked up: {error}")
        return None


def _find_shared(session: Session, image_id: str) -> Image | None:
    """Raises if a base's own registry is busy, so that no writer takes the base for lost."""
    with session.sharing() as shared:
        manifest = shared and damaged_layers.sound_manifest(session, shared, image_id)
        image = (
            shared and manifest and _whole(shared.repository, manifest.digest, manifest, image_id)
        )
        if image:
            return image
    if session.settings.shared_store and (origin := session.load(OriginRecord, image_id)):
        return at_origin(origin.name, image_id, origin.platform, session.access)
    return None


def at_origin(
    name: str, image_id: str, platform: str, access: Access | None = None
) -> Image | None:
    """A base in the registry that it came from. Raises if that is too busy to tell."""
    with _origin(name, access) as repository:
        manifest = repository and repository.image(image_id, platform)
        if repository and manifest:
            return _whole(repository, image_id, manifest, image_id)
    return None


def is_at_origin(name: str, image_id: str, access: Access) -> bool:
    """Whether `at_origin` would find the image. Asking costs no quota."""
    with _origin(name, access) as repository:
        return bool(repository and repository.digest(image_id))
    return False


@contextmanager
def _origin(name: str, access: Access | None) -> Iterator[Repository | None]:
    from pinwheel.oci.repository import Repository

    parsed = names.parse(name)
    try:
        yield None if parsed.is_local else Repository(parsed, access)
    except RegistryBusyError:
        raise
    except RegistryError:  # Out of our reach, and so likely out of the team's.
        pass


def _whole(repository: Repository, digest: str, found: Manifest, image_id: str) -> Image | None:
    # A base from `docker build` is an index: the image, then its attestations.
    manifest = repository.manifest(found.manifests[0]["digest"]) if found.manifests else found
    if manifest is None or not manifest.blobs or not repository.is_whole(manifest):
        return None
    config = repository.read_blob(manifest.blobs[0]["digest"])
    place = f"{repository.name.repository}@{digest}"
    if not config:
        return None
    largest = max(manifest.blobs, key=lambda blob: blob["size"])["digest"]
    return replace(image_at(place, image_id, json.loads(config)), largest_layer=largest)


def load(session: Session, image_id: str, engine: Engine | None = None) -> Image | None:
    """Brings an image to an engine, by default ours. None if no registry can give it."""
    engine = engine or session.engine
    # Of two pulls at once, one would remove the name that the other is about to read.
    with session.waiting(), session.store.lock(f"load {image_id}"):
        started = time.monotonic()
        if image := engine.stored_image(image_id):
            return image
        if engine is session.engine and (loaded := own_images.load(session, [image_id])):
            return loaded[image_id]
        remote = find_shared(session, image_id)
        if remote is None:
            return None
        is_named = engine.image(remote.place) is not None
        try:
            # Two pulls at once would each unpack the layers that they have in common.
            with session.store.lock(f"pull {remote.largest_layer}"):
                transfers.pull(engine, remote.place, remote.platform, session.access)
        except RegistryError as error:
            if isinstance(error, RegistryUnavailableError) or not damaged_layers.look_for(
                session, image_id
            ):
                session.warnings.append(f"C{error.cause[1:]}")
            return None
        image = engine.keep(remote.place, image_id=image_id)
        with session.store.scratch() as scratch, suppress(RegistryError):  # It can still be run.
            whole_pulls.complete(
                engine, image, remote.place, remote.exact_platform, session.access, scratch
            )
        if not is_named:  # Else the user's own tags in that repository would go too.
            engine.untag(remote.place)
    session.events.append(Event("pulled", image_id, time.monotonic() - started, ended=time.time()))
    return image


def push(engine: Engine, image_id: str, name: str, access: Access | None = None) -> None:
    engine.tag(stored_name(image_id), name)
    transfers.push(engine, name, access or Access())


def share_image(session: Session, image_id: str) -> Image | None:
    """The image in a registry, once it is there."""
    if private_images.args_in(session, image_id):
        return None
    with session.store.lock(f"push {image_id}"), session.sharing(write=True) as shared:
        if shared is None:
            return None
        if image := _find_shared(session, image_id):
            return image
        image = own_images.find(session, image_id) or session.engine.stored_image(image_id)
        if session.settings.shared_store and image:
            damaged = damaged_layers.known(session, shared, image_id)
            manifest = None if damaged else own_images.upload(session, shared, image_id)
            if manifest is None:
                if image.is_unloaded and not (image := load(session, image_id)):
                    return None
                manifest = None if damaged else _pushed_whole(session, shared, image)
                manifest = manifest or damaged_layers.push_other_bytes(
                    session, shared, image, damaged
                )
            place = f"{shared.repository.name.repository}@{manifest.digest}"
            return replace(image, tags=(), place=place, is_unloaded=False)
    return None


def _pushed_whole(session: Session, shared: SharedStore, image: Image) -> Manifest | None:
    """Pushes an image. None if the registry holds a layer cut short.

    A layer that it has merely lost comes back with a second push, and the image keeps its digest.
    """
    pushes = (_pushed(session, shared, image) for _ in range(2))
    return next(filter(shared.repository.is_whole, pushes), None)


def _pushed(session: Session, shared: SharedStore, image: Image) -> Manifest:
    # What this engine pushes of another kind's image does not itself show which image it is.
    is_own = image.id == image.engine_id
    tag = shared.image_tag(image.id) if is_own else shared.new_tag()
    session.note_image(name := shared.named(tag))
    try:
        push(session.engine, image.id, name, session.access)
    finally:
        session.engine.untag(name)
    session.store.forget("image", name)
    manifest = shared.manifest(tag)
    if manifest is None or not manifest.stands_for(image.engine_id):
        raise RegistryError(f"after its push, {name} is not our image.", "run again.")
    if not is_own:
        manifest = manifest.standing_for(image.id)
        shared.repository.put_manifest(manifest, shared.image_tag(image.id))
    return manifest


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
    private_args = private_images.args_in(session, value["image"]) if kind == "stage" else set()
    place = session.settings.shared_store
    if private_args:
        session.warnings.append(private_images.warning(private_args))
        if _has_values(value):
            session.store.put(kind, key, {**record, "shared": place})
            return
    with session.sharing(write=True) as shared:
        assert shared
        theirs = None if is_new else shared.get(kind, key)
        stage = StageRecord.of(theirs) if kind == "stage" else None
        is_outdated = stage and not older_records.is_trusted(stage, value.get("compares_times"))
        has_less = stage and not stage.has(value.get("paths"))
        if is_outdated or has_less or not _is_usable(session, theirs):
            if not is_new and shared.is_unreadable(kind, key):
                cause = "The shared store answers 500 for a record, which is left as it is."
                session.warnings.append(f"{cause} If that lasts, --pinwheel-refresh replaces it.")
                return
            if "image" in value and not private_args and not share_image(session, value["image"]):
                return
            try:
                shared.put(kind, key, value, file)
            except ImmutableTagError as error:
                if kind == "stage" and is_new:
                    session.refuse_lost_refresh(error)
                session.warnings.append(f"The shared store keeps its old record: {error}")
        session.store.put(kind, key, {**record, "shared": place})


def share_without_image(session: Session, kind: Kind, key: str) -> None:
    """Copies only a record of ours, unless the team has one whose image it has too."""
    record = session.store.get(kind, key) or {}
    value = {name: item for name, item in record.items() if name not in ("run", "shared")}
    if (
        kind == "stage"
        and value
        and private_images.args_in(session, value["image"])
        and _has_values(value)
    ):
        return
    with session.sharing(write=True) as shared:
        if (
            shared
            and value
            and (theirs := shared.get(kind, key)) != value
            and not _is_usable(session, theirs)
        ):
            shared.put(kind, key, value)


def _has_values(stage_record: Mapping[str, Any]) -> bool:
    """Whether it holds the value of any ARG."""
    return any(inherited is not None for inherited in stage_record["args"].values())


def _is_usable(session: Session, value: Mapping[str, Any] | None) -> bool:
    return value is not None and (
        "image" not in value or bool(_find_shared(session, value["image"]))
    )
