"""The job that fetches a pin, and its files for a build."""

from __future__ import annotations

import time
from pathlib import Path

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.graph.keys import pin_facts
from pinwheel.graph.nodes import Pin
from pinwheel.graph.units import Unit
from pinwheel.release import sharing
from pinwheel.release.results import Result
from pinwheel.release.session import Session
from pinwheel.sources import fetch, tree


def pins_of(unit: Unit) -> dict[Ref, Pin]:
    pins = {Ref("pin", pin.name): pin for node in unit.nodes for pin in node.pins}
    return {ref: pin for ref, pin in pins.items() if ref in unit.needs}


def recall_pin(session: Session, pin: Pin) -> Result | None:
    key = pin_facts(pin).key
    record = session.recall("pin", fetch.record_key(pin)) if pin.checksum else None
    return Result(record["tree"], key, key) if record else None


def owes_pin(session: Session, pin: Pin) -> bool:
    return session.owes(session.store.get("pin", fetch.record_key(pin)) or {})


def fetch_pin(session: Session, pin: Pin, damaged: bool = False) -> Result:
    store, key = session.store, pin_facts(pin).key
    with store.lock(key):
        result = recall_pin(session, pin)
        if not result or damaged or not store.folder(result.identity).is_dir():
            started = time.monotonic()
            with store.scratch() as scratch:
                root = fetch.fetch(pin, session.remotes, session.settings.indexes, scratch)
                content = tree.tree_hash(root)
                store.keep(root, content)
            session.record("pin", fetch.record_key(pin), tree=content)
            result = Result(content, key, key, time.monotonic() - started)
        sharing.share(session, "pin", fetch.record_key(pin))
    return result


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
