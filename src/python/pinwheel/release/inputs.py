"""The jobs at the graph's edge: fetching a pin, and getting a base image."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from pinwheel.builder import bases
from pinwheel.builder.engine import Image, stored_name
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.graph.keys import pin_facts
from pinwheel.graph.nodes import Pin
from pinwheel.graph.units import Unit
from pinwheel.release.results import Result
from pinwheel.release.session import Session
from pinwheel.sources import fetch, tree
from pinwheel.sources.git import Remotes


@dataclass(frozen=True)
class Base:
    name: str
    platform: str

    @property
    def key(self) -> str:
        return f"{self.name} {self.platform}"


def frontend_of(unit: Unit) -> str:
    """The `syntax` image, where the engine's own frontend will not do. Else nothing is pulled."""
    needed = any(node.stage.needs_frontend for node in unit.nodes)
    return unit.root.stage.settings.get("frontend", "") if needed else ""


def bases_of(unit: Unit) -> dict[Ref, Base]:
    found = {
        ref: Base(ref.name, node.stage.platform)
        for node in unit.nodes
        for ref in node.inputs
        if ref.kind == "image"
    }
    if frontend := frontend_of(unit):
        found[Ref("image", frontend)] = Base(frontend, unit.root.stage.platform)
    return found


def pins_of(unit: Unit) -> dict[Ref, Pin]:
    pins = {Ref("pin", pin.name): pin for node in unit.nodes for pin in node.pins}
    return {ref: pin for ref, pin in pins.items() if ref in unit.needs}


def recall_pin(session: Session, pin: Pin) -> Result | None:
    key = pin_facts(pin).key
    record = session.store.get("pin", key) if pin.checksum else None
    return Result(record["tree"], key, key) if record else None


def fetch_pin(session: Session, pin: Pin, damaged: bool = False) -> Result:
    store, settings, key = session.store, session.settings, pin_facts(pin).key
    with store.lock(key):
        known = recall_pin(session, pin)
        if known and not damaged and store.folder(known.identity).is_dir():
            return known
        started = time.monotonic()
        remotes = Remotes(settings.workspace, store.git_cache, dict(settings.mirrors))
        with store.scratch() as scratch:
            root = fetch.fetch(pin, remotes, settings.indexes, scratch)
            content = tree.tree_hash(root)
            store.keep(root, content)
        store.put("pin", key, {"tree": content})
        return Result(content, key, key, time.monotonic() - started)


def copy_pin(session: Session, pin: Pin, result: Result, destination: Path) -> None:
    """The copy is checked, not the original, so a damaged store cannot reach a build."""
    stored = session.store.folder(result.identity)
    for attempt in ("first", "second"):
        copy = destination.with_name(f"{destination.name}-{attempt}")
        tree.snapshot(stored, tree.walk(stored), copy)
        if tree.tree_hash(copy) == result.identity:
            copy.rename(destination)
            return
        fetch_pin(session, pin, damaged=True)
    raise BuildError("the stored files of this pin were damaged.", "run again.", pin.file)


def recall_base(session: Session, base: Base) -> tuple[str, Image | None] | None:
    """The id that a name stands for, and the image if the engine has it."""
    refresh = session.refreshes(base.name)
    record = session.recall("base", base.key, refresh)
    if refresh and not record:
        return None
    image = session.engine.image(base.name)
    if image and (base.platform + "/").startswith(image.platform + "/"):
        return image.id, image
    # Losing a tag must not rebuild everything on a newer base by accident.
    return (record["image"], session.engine.image(stored_name(record["image"]))) if record else None


def acquire_base(session: Session, base: Base) -> Result:
    with session.store.lock(base.name):
        _, image = recall_base(session, base) or ("", None)
        started, seconds = time.monotonic(), None
        if image:
            image = session.engine.keep(image.id)
        else:
            with session.store.scratch() as scratch, session.log(base.name) as log:
                cache = session.settings.cache
                image = bases.acquire(session.engine, base.name, base.platform, cache, scratch, log)
            seconds = time.monotonic() - started
        session.record("base", base.key, image=image.id)
        return Result(image.id, seconds=seconds)
