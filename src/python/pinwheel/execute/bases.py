"""Which image a base's name stands for, and the job that gets it."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cache.records import BaseRecord, OriginRecord, TagRecord
from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import base_images, debian
from pinwheel.engine.client import Image
from pinwheel.errors import (
    InputError,
    RegistryBusyError,
    RegistryDeniedError,
    RegistryError,
    UnavailableError,
)
from pinwheel.execute import archive_entries, image_transfers
from pinwheel.execute.lock_policy import give_up_lock
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.graph.stage_lock import StageLock
from pinwheel.oci import names

if TYPE_CHECKING:
    from pinwheel.oci.repository import Repository


@dataclass(frozen=True)
class Base:
    name: str
    platform: str
    others: tuple[str, ...] = ()  # More platforms that the same group needs of it.
    lock: StageLock | None = field(default=None, compare=False)  # Of one that is bootstrapped.
    layout: str = field(default="", compare=False)  # The folder of one that is in an OCI layout.

    @property
    def platforms(self) -> tuple[str, ...]:
        return self.platform, *self.others

    @property
    def is_native(self) -> bool:
        return self.platforms == (host_platform(),)

    @property
    def is_served_by_tag(self) -> bool:
        """Whether a registry says which image it is. None serves localhost/ with no port."""
        return "@" not in self.name and not self.name.startswith("localhost/")

    @property
    def key(self) -> str:
        return " ".join([self.name, *self.platforms])


def frontend_of(group: StageGroup) -> str:
    """The `syntax` image, where the engine's own frontend will not do. Else nothing is pulled."""
    needed = any(node.stage.needs_frontend for node in group.nodes)
    return group.root.stage.settings.get("frontend", "") if needed else ""


def bases_of(group: StageGroup) -> dict[Ref, Base]:
    wanted: dict[Ref, set[str]] = {}
    for node in group.nodes:
        stage, read = node.stage, {*node.stage.source_slots, *range(1, len(node.inputs))}
        uses = [(0, stage.platform), *((slot, stage.source_platform) for slot in sorted(read))]
        for slot, platform in uses:
            if node.inputs[slot].kind == "image":
                wanted.setdefault(node.inputs[slot], set()).add(platform)
    locks = {name: lock for node in group.nodes for name, lock in node.base_locks.items()}
    found = {
        ref: Base(ref.name, min(its), tuple(sorted(its)[1:]), locks.get(ref.name))
        for ref, its in wanted.items()
    }
    if frontend := frontend_of(group):
        found[Ref("image", frontend)] = Base(frontend, group.root.stage.platform)
    return found


def _is_refreshed(session: Session, base: Base) -> bool:
    """Whether a base is looked up again.

    `all` leaves out an image that only the engine has, since nothing could give it again.
    """
    name = base.name.partition("@")[0]
    is_only_here = name.startswith("localhost/") and not name.startswith(
        debian.BOOTSTRAP_REPOSITORY
    )
    asked = {base.name, name} if is_only_here else {base.name, name, "all"}
    return not asked.isdisjoint(session.settings.refresh)


def is_record_current(session: Session, base: Base) -> bool:
    """Whether `recorded_base` can be used. If not, the base must be pulled.

    As in Docker, a tag is asked of its registry when the engine lacks it. It also is for a push,
    since a release must not go out on a base that has since had a security fix.
    """
    if not base.is_served_by_tag or session.load(TagRecord, base.key, refresh=True):
        return True
    if not session.settings.is_release:
        is_archived = session.archive and base.key in session.archive.contents.bases
        if is_archived or _tagged_in_engine(session, base):
            return True
    known = recorded_base(session, base)
    # Where our client cannot reach the registry, the engine may, and its pull reports the rest.
    with suppress(RegistryError):
        if known and _tag_names(session, base, known):
            session.save(base.key, TagRecord(known))
            return True
    return False


def _tag_names(session: Session, base: Base, image_id: str) -> bool:
    """Whether the base's tag names this image at its registry now."""
    registry = _registry_of(session, base)
    digest = registry.digest(registry.name.reference)
    if digest and digest != image_id and not session.engine.has_containerd_store:
        manifest = registry.image(digest, base.platform)  # The id may be its configuration's.
        return bool(manifest and manifest.stands_for(image_id))
    return digest == image_id


def _registry_of(session: Session, base: Base) -> Repository:
    from pinwheel.oci.repository import Repository  # Slow to import, and most runs need none.

    return Repository(names.parse(base.name), session.access).with_retry_timeout(0)


def _tagged_in_engine(session: Session, base: Base) -> Image | None:
    image = session.engine.image(base.name)
    return image if image and _is_for_platform(image, base) else None


def _is_for_platform(image: Image, base: Base) -> bool:
    # An engine has only the variants that were pulled, and a registry may have the wanted one.
    if image.variant and not base.name.startswith("localhost/"):
        return normal_platform(image.exact_platform) in map(normal_platform, base.platforms)
    return any(f"{one}/".startswith(f"{image.platform}/") for one in base.platforms)


def _refuse_to_replace_own_image(session: Session, base: Base) -> None:
    """A pull would put the registry's image in the place of one that was built on this machine."""
    image = _tagged_in_engine(session, base)
    if image is None or _is_refreshed(session, base):
        return
    try:
        registry, image_id = _registry_of(session, base), _id_of(session, base, image)
        # Only on the classic store does an origin mean that the image was pulled or pushed.
        was_pulled = image.origins and not session.engine.has_containerd_store
        if was_pulled or registry.digest(image_id):
            return
    except RegistryDeniedError:  # As Docker Hub does for a repository that it lacks.
        pass
    except RegistryError:
        return
    cause = f"a push takes {base.name} from its registry, which does not give the engine's image."
    fix = f"push that image, or name it localhost/...; or for the registry's, refresh {base.name}."
    raise InputError(cause, fix)


def recorded_base(session: Session, base: Base) -> str | None:
    """What this run has found at the registry; else the engine's image; else the last one used."""
    refresh = _is_refreshed(session, base)
    if refresh and not session.load(BaseRecord, base.key, refresh):
        return None
    if at_registry := session.load(TagRecord, base.key, refresh=True):
        return at_registry.base
    # A locked base may have lost its tag, or never have had one in a registry.
    locked = base.name.partition("@")[2]
    asked = filter(None, (base.name, locked))
    image = next(iter(session.engine.images(asked)), None) if session.trusts_tags else None
    if image and _is_for_platform(image, base):
        return _id_of(session, base, image)
    may_be_the_teams = base.is_native or session.engine.has_containerd_store
    record = (session if may_be_the_teams else session.store).load(BaseRecord, base.key)
    # The engine describes an index by one of its platforms, so this may be a newer one of ours.
    if image and record and record.image != image.id and session.engine.has_containerd_store:
        return None
    return record.image if record else None


def _id_of(session: Session, base: Base, image: Image) -> str:
    """The digest that it was pulled by, so that the classic store agrees with the other.

    That store keeps one platform under a digest, so a foreign base goes by its configuration.
    """
    repository = names.parse(base.name).repository
    pulled = (names.parse(origin) for origin in image.origins if names.is_image_name(origin))
    digests = [name.digest for name in pulled if name.repository == repository]
    if not base.is_native or not digests or image.engine_id in digests:
        return image.engine_id
    record, locked = session.store.load(BaseRecord, base.key), base.name.partition("@")[2]
    # Results may rest on the id that is on record.
    if record and record.image in (image.engine_id, *digests):
        return record.image
    return locked if locked in digests else digests[0]


def _in_engine(session: Session, base: Base, image_id: str) -> Image | None:
    engine = session.engine
    if stored := engine.stored_image(image_id):
        return stored
    for image in engine.images([image_id, base.name]):
        if image_id in (image.engine_id, _id_of(session, base, image)):
            return engine.keep(image.engine_id, image_id=image_id)
    return None


def acquire_base(session: Session, base: Base, local: bool = False) -> Result:
    """Gets a base image. With `local`, the image ends up in the engine."""
    if base.others and not session.engine.has_containerd_store:
        cause = (
            f"one build reads {base.name} for {' and '.join(base.platforms)}, and "
            "Docker's classic image store holds an image for one platform."
        )
        raise InputError(cause, "turn on its containerd image store.")
    try:
        return _acquire(session, base, local)
    except UnavailableError as error:
        loose = replace(base, name=debian.plain_name(base.name), lock=None)
        give_up_lock(session, [loose.name], error.cause)
        return replace(_acquire(session, loose, local), lacks_lock=True)


def _acquire(session: Session, base: Base, local: bool) -> Result:
    with session.store.lock(base.name):
        started, seconds = time.monotonic(), None
        image, is_current = None, is_record_current(session, base)
        known = recorded_base(session, base) if is_current else None
        if known:
            elsewhere = image_transfers.load if local else image_transfers.find_shared
            image = _in_engine(session, base, known) or elsewhere(session, known)
        if (
            image is None
            and is_current
            and (image := archive_entries.base(session, base.key, known))
        ):
            seconds = time.monotonic() - started
        if image is None:
            if not is_current:
                _refuse_to_replace_own_image(session, base)
            with session.store.scratch() as scratch, session.log(base.name) as log:
                if base.lock:
                    from pinwheel.execute import locked_bases  # Slow to import.

                    image = locked_bases.make(session, base.name, base.lock, scratch, log)
                elif base.layout:
                    image = base_images.from_layout(
                        session.engine, base.name, Path(base.layout), base.platforms
                    )
                else:
                    given = (session.settings.cache_dir, scratch, log, session.access)
                    image = base_images.acquire(session.engine, base.name, base.platform, *given)
            if (image_id := _id_of(session, base, image)) != image.id:
                session.note_image(image.id)
                image = session.engine.keep(image.id, image_id=image_id)
            if base.is_served_by_tag:
                session.save(base.key, TagRecord(image.id))
            seconds = time.monotonic() - started
        if seconds or session.store.load(BaseRecord, base.key) != BaseRecord(image.id):
            if base.others and not image.place:
                base_images.complete(session.engine, base.name, image.id, base.platforms)
            session.save(base.key, BaseRecord(image.id))
        try:
            _share(session, base, image)
        except RegistryBusyError as error:
            session.warnings.append(
                f"The base {base.name} is left for a later run to share: {error}"
            )
        return Result(image.id, seconds=seconds, place=image.place)


def _share(session: Session, base: Base, image: Image) -> None:
    if not session.settings.shared_store:
        return
    # No registry can be asked for an image by its configuration.
    has_manifest = image.id != image.engine_id or session.engine.has_containerd_store
    # A base that its own registry still serves needs no copy in ours.
    if has_manifest and image_transfers.is_at_origin(base.name, image.id, session.access):
        session.save(image.id, OriginRecord(base.name, base.platform))
        image_transfers.share(session, "origin", image.id)
    is_latest = _is_refreshed(session, base) or session.load(TagRecord, base.key, refresh=True)
    image_transfers.share(session, "base", base.key, is_new=bool(is_latest))
