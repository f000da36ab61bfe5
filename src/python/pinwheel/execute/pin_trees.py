"""The job that fetches a pin, and its files for a build.

A pin is handed over inside a folder, or BuildKit would obey its own `.dockerignore`. Its files are
sent whole on each miss, since all have the time of the build, as a new clone's do.
"""

from __future__ import annotations

import time
from pathlib import Path

from pinwheel.cache.records import PinRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.execute import archive_entries, checkout_copies, image_transfers
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import pin_facts
from pinwheel.graph.nodes import Pin
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.sources.context import tree
from pinwheel.sources.pins import fetch, patches


def pins_of(group: StageGroup) -> dict[Ref, Pin]:
    pins = {Ref("pin", pin.name): pin for node in group.nodes for pin in node.pins}
    return {ref: pin for ref, pin in pins.items() if ref in group.dependencies}


def recorded_pin(session: Session, pin: Pin) -> Result | None:
    if pin.checkout:
        return checkout_copies.snapshot(session, pin)
    key = pin_facts(pin).key
    record = session.load(PinRecord, fetch.record_key(pin)) if pin.checksum else None
    if not record or (pin.release and not _is_of_release(session, record, pin)):
        return None
    return Result(record.tree, key, key)


def is_like_git(session: Session, pin: Pin) -> bool:
    """A record of release 5fcd5df can hold a submodule that git leaves out, or half of a patch."""
    record = session.store.load(PinRecord, fetch.record_key(pin))
    if record is None or record.like_git:
        return True
    if patches.has_mails(pin):
        return False
    if pin.kind != "git" or not pin.submodules:
        return True
    folder = session.store.folder(record.tree)
    return folder.is_dir() and not (folder / ".gitmodules").exists()


def _is_of_release(session: Session, record: PinRecord, pin: Pin) -> bool:
    """A version that was edited beside its old checksum must fail, and not build the old files."""
    if record.release is not None:
        return record.release == pin.release
    # A record without that field is of a source release, whose files say their version.
    metadata = session.store.folder(record.tree) / "PKG-INFO"
    return (
        metadata.is_file() and f"Version: {pin.ref}".encode() in metadata.read_bytes().splitlines()
    )


def is_unshared_pin(session: Session, pin: Pin) -> bool:
    return session.must_share(PinRecord, fetch.record_key(pin))


def fetch_pin(session: Session, pin: Pin, damaged: bool = False) -> Result:
    if pin.checkout:
        return checkout_copies.snapshot(session, pin)
    store, key = session.store, pin_facts(pin).key
    with store.lock(key):
        result = recorded_pin(session, pin)
        is_checked = is_like_git(session, pin)
        if not result or damaged or not is_checked or not store.folder(result.identity).is_dir():
            started = time.monotonic()
            with store.scratch() as scratch:
                try:
                    root = archive_entries.pin_tree(session, pin, scratch) or fetch.fetch(
                        pin, session.remotes, session.indexes, scratch
                    )
                except BuildError as error:
                    if is_checked:
                        raise
                    raise _unverifiable(pin, error) from None
                content = tree.tree_hash(root)
                store.keep(root, content)
            session.save(fetch.record_key(pin), PinRecord(content, True, pin.release or None))
            result = Result(content, key, key, time.monotonic() - started)
        image_transfers.share(session, "pin", fetch.record_key(pin))
    return result


def _unverifiable(pin: Pin, error: BuildError) -> BuildError:
    """The error for a pin whose stored files may be wrong, and whose source cannot be reached."""
    cause = (
        f"an earlier Pinwheel stored the files of {pin.name}, and may have got its submodules or "
        f"patches wrong, so they must be fetched again: {error.cause}"
    )
    fix = f"{error.fix} If the source is gone, give a copy of it as a mirror."
    return BuildError(cause, fix, error.file or pin.file, error.line)


def copy_pin(session: Session, pin: Pin, result: Result, destination: Path) -> None:
    """The copy is checked, not the original, so a damaged store cannot reach a build."""
    if pin.checkout:
        with checkout_copies.files(session, pin, result) as part:
            tree.snapshot(part.source, part.entries, destination)
        return
    stored = session.store.folder(result.identity)
    for attempt in ("first", "second"):
        copy = destination.with_name(f"{destination.name}-{attempt}")
        tree.snapshot(stored, tree.walk(stored), copy)
        if tree.tree_hash(copy) == result.identity:
            copy.rename(destination)
            return
        fetch_pin(session, pin, damaged=True)
    raise BuildError("the stored files of this pin were damaged.", "run again.", pin.file)
