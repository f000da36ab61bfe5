"""Bases and pins as single files: into an archive, and out of it."""

from __future__ import annotations

import tarfile
from pathlib import Path

from pinwheel.engine.client import Image
from pinwheel.engine.images import STORE_REPOSITORY
from pinwheel.errors import InputError
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.sources.context import tree
from pinwheel.sources.pins import fetch


def pack_base(session: Session, image: Image, into: Path) -> None:
    """Saves a base under its stored names, by which the engine that loads it knows its id."""
    names = [tag for tag in image.tags if tag.startswith(f"{STORE_REPOSITORY}:")]
    session.engine.run("save", f"--output={into}", *sorted({image.name, *names}))


def base(session: Session, key: str, wanted: str | None) -> Image | None:
    """Loads a base from an archive. `wanted` is the id that this machine has on record for it."""
    entry = session.archive.contents.bases.get(key) if session.archive else None
    if not session.archive or not entry or wanted not in (None, entry["image"]):
        return None
    with session.store.scratch() as scratch:
        session.archive.copy(entry["sha256"], scratch / "image.tar")
        session.note_image(entry["image"])
        session.engine.run("load", "--quiet", f"--input={scratch / 'image.tar'}")
    if not (image := session.engine.stored_image(entry["image"])):
        cause = f"this engine gives its image of {key} another id."
        fix = "use an engine with the same kind of image store as the one that wrote it."
        raise InputError(cause, fix, session.archive.place)
    return image


def pack_pin(root: Path, into: Path) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(into, "w") as archive:
        archive.add(root, ".", filter=without_owner)


def pin_tree(session: Session, pin: Pin, scratch: Path) -> Path | None:
    entry = session.archive.contents.pins.get(fetch.record_key(pin)) if session.archive else None
    if not session.archive or not entry or entry["release"] != pin.release:
        return None
    from pinwheel.sources.pins.tarballs import untar  # Slow to import, and a hit needs none.

    session.archive.copy(entry["sha256"], scratch / "pin.tar")
    root = scratch / "archived"
    root.mkdir()
    writer = tree.TreeWriter(root, pin.file)
    untar(scratch / "pin.tar", writer)
    writer.finish()
    tree.normalise_modes(root)
    if tree.tree_hash(root) != entry["tree"]:
        cause = f"its files of the pin {pin.name} are not those that it lists."
        raise InputError(cause, "write it again.", session.archive.place)
    return root
