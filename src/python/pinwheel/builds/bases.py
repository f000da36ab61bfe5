"""Which image a base's name stands for, and the job that gets it."""

from __future__ import annotations

import time
from dataclasses import dataclass

from pinwheel.builds import sharing
from pinwheel.builds.results import Result
from pinwheel.builds.session import Session
from pinwheel.cache.records import BaseRecord, OriginRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import bases
from pinwheel.errors import RegistryBusyError
from pinwheel.graph.units import Unit


@dataclass(frozen=True)
class Base:
    name: str
    platform: str
    others: tuple[str, ...] = ()  # More platforms that the same unit needs of it.

    @property
    def platforms(self) -> tuple[str, ...]:
        return self.platform, *self.others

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
    found = {ref: Base(ref.name, min(its), tuple(sorted(its)[1:])) for ref, its in wanted.items()}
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
    names = filter(None, (base.name, locked) if session.trusts_tags else ())
    image = next(iter(session.engine.images(names)), None)
    if image and any(f"{one}/".startswith(f"{image.platform}/") for one in base.platforms):
        return image.id
    # Losing a tag must not rebuild everything on a newer base by accident.
    record = session.load(BaseRecord, base.key)
    # The engine describes an index by one of its platforms, so this may be a newer one of ours.
    if image and record and record.image != image.id and session.engine.has_containerd_store:
        return None
    return record.image if record else None


def acquire_base(session: Session, base: Base, local: bool = False) -> Result:
    """With `local`, the image ends up in the engine."""
    with session.store.lock(base.name):
        started, seconds = time.monotonic(), None
        image = None
        if known := recorded_base(session, base):
            if session.engine.image(known):
                image = session.engine.keep(known)
            else:
                image = (sharing.load if local else sharing.find_shared)(session, known)
        if image is None:
            with session.store.scratch() as scratch, session.log(base.name) as log:
                cache = session.settings.cache
                image = bases.acquire(session.engine, base.name, base.platform, cache, scratch, log)
            seconds = time.monotonic() - started
        if seconds or session.store.load(BaseRecord, base.key) != BaseRecord(image.id):
            if base.others and not image.place:
                bases.complete(session.engine, base.name, image.id, base.platforms)
            session.save(base.key, BaseRecord(image.id))
        try:
            _share(session, base, image.id)
        except RegistryBusyError as error:
            session.warnings.append(
                f"The base {base.name} is left for a later run to share: {error}"
            )
        return Result(image.id, seconds=seconds, place=image.place)


def _share(session: Session, base: Base, image_id: str) -> None:
    # A base that its own registry still serves needs no copy in ours.
    if session.settings.shared and sharing.at_origin(base.name, image_id, base.platform):
        session.save(image_id, OriginRecord(base.name, base.platform))
        sharing.share(session, "origin", image_id)
    sharing.share(session, "base", base.key, is_new=_is_refreshed(session, base))
