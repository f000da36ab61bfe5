"""Which image a base's name stands for, and the job that gets it."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

from pinwheel.builds import archived, locked_bases, sharing
from pinwheel.builds.lock_policy import give_up_lock
from pinwheel.builds.results import Result
from pinwheel.builds.session import Session
from pinwheel.cache.records import BaseRecord, OriginRecord
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import bases, debian
from pinwheel.engine.client import Image
from pinwheel.errors import RegistryBusyError
from pinwheel.graph.stage_lock import StageLock
from pinwheel.graph.units import Unit
from pinwheel.oci import names
from pinwheel.packages.sources import UnavailableError


@dataclass(frozen=True)
class Base:
    name: str
    platform: str
    others: tuple[str, ...] = ()  # More platforms that the same unit needs of it.
    lock: StageLock | None = field(default=None, compare=False)  # Of one that is bootstrapped.

    @property
    def platforms(self) -> tuple[str, ...]:
        return self.platform, *self.others

    @property
    def is_native(self) -> bool:
        return self.platforms == (host_platform(),)

    @property
    def key(self) -> str:
        return " ".join([self.name, *self.platforms])


def frontend_of(unit: Unit) -> str:
    """The `syntax` image, where the engine's own frontend will not do. Else nothing is pulled."""
    needed = any(node.stage.needs_frontend for node in unit.nodes)
    return unit.root.stage.settings.get("frontend", "") if needed else ""


def bases_of(unit: Unit) -> dict[Ref, Base]:
    wanted: dict[Ref, set[str]] = {}
    for node in unit.nodes:
        stage, read = node.stage, {*node.stage.source_slots, *range(1, len(node.inputs))}
        uses = [(0, stage.platform), *((slot, stage.source_platform) for slot in sorted(read))]
        for slot, platform in uses:
            if node.inputs[slot].kind == "image":
                wanted.setdefault(node.inputs[slot], set()).add(platform)
    locks = {name: lock for node in unit.nodes for name, lock in node.base_locks.items()}
    found = {
        ref: Base(ref.name, min(its), tuple(sorted(its)[1:]), locks.get(ref.name))
        for ref, its in wanted.items()
    }
    if frontend := frontend_of(unit):
        found[Ref("image", frontend)] = Base(frontend, unit.root.stage.platform)
    return found


def _is_refreshed(session: Session, base: Base) -> bool:
    return session.refreshes(base.name, base.name.partition("@")[0])


def recorded_base(session: Session, base: Base) -> str | None:
    """The engine's image of that name comes first, so that retagging one is never missed."""
    refresh = _is_refreshed(session, base)
    if refresh and not session.load(BaseRecord, base.key, refresh):
        return None
    # A locked base may have lost its tag, or never have had one in a registry.
    locked = base.name.partition("@")[2]
    asked = filter(None, (base.name, locked) if session.trusts_tags else ())
    image = next(iter(session.engine.images(asked)), None)
    if image and any(f"{one}/".startswith(f"{image.platform}/") for one in base.platforms):
        return _id_of(session, base, image)
    # Losing a tag must not rebuild everything on a newer base by accident.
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
    """With `local`, the image ends up in the engine."""
    try:
        return _acquire(session, base, local)
    except UnavailableError as error:
        loose = replace(base, name=debian.plain_name(base.name), lock=None)
        give_up_lock(session, loose.name, error.cause)
        return replace(_acquire(session, loose, local), lacks_lock=True)


def _acquire(session: Session, base: Base, local: bool) -> Result:
    with session.store.lock(base.name):
        started, seconds = time.monotonic(), None
        image = None
        if known := recorded_base(session, base):
            elsewhere = sharing.load if local else sharing.find_shared
            image = _in_engine(session, base, known) or elsewhere(session, known)
        if image is None and (image := archived.base(session, base.key, known)):
            seconds = time.monotonic() - started
        if image is None:
            with session.store.scratch() as scratch, session.log(base.name) as log:
                if base.lock:
                    image = locked_bases.make(session, base.name, base.lock, scratch, log)
                else:
                    given = (session.settings.cache, scratch, log, session.access)
                    image = bases.acquire(session.engine, base.name, base.platform, *given)
            if (image_id := _id_of(session, base, image)) != image.id:
                session.note_image(image.id)
                image = session.engine.keep(image.id, image_id=image_id)
            seconds = time.monotonic() - started
        if seconds or session.store.load(BaseRecord, base.key) != BaseRecord(image.id):
            if base.others and not image.place:
                bases.complete(session.engine, base.name, image.id, base.platforms)
            session.save(base.key, BaseRecord(image.id))
        try:
            _share(session, base, image)
        except RegistryBusyError as error:
            session.warnings.append(
                f"The base {base.name} is left for a later run to share: {error}"
            )
        return Result(image.id, seconds=seconds, place=image.place)


def _share(session: Session, base: Base, image: Image) -> None:
    if not session.settings.shared:
        return
    # No registry can be asked for an image by its configuration.
    has_manifest = image.id != image.engine_id or session.engine.has_containerd_store
    # A base that its own registry still serves needs no copy in ours.
    if has_manifest and sharing.is_at_origin(base.name, image.id, session.access):
        session.save(image.id, OriginRecord(base.name, base.platform))
        sharing.share(session, "origin", image.id)
    sharing.share(session, "base", base.key, is_new=_is_refreshed(session, base))
