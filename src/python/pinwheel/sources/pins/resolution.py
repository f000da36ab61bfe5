"""Locking: a ref becomes a commit, and the hash of the commit's tree is recorded."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.disk import scratch_folder
from pinwheel.graph.nodes import PIN_FIELDS, Pin
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins import fetch, versions
from pinwheel.sources.pins.git_cache import using
from pinwheel.sources.pins.origin import Origin
from pinwheel.sources.pins.package_index import LATEST, Releases
from pinwheel.sources.pins.pin_file import position
from pinwheel.toml_file import with_text


def resolve(pin: Pin, remotes: Remotes) -> str:
    """The pin's commit or checksum; if it has none, the commit that its ref names now."""
    if pin.checksum:
        return pin.checksum
    if pin.kind != "git":
        fetch.require_locked(pin)
    line = pin.lines.get("ref", 0)
    return using(Origin.of(pin, remotes), lambda repo: repo.resolve(pin.ref, line)).commit


def resolved(pin: Pin, remotes: Remotes, indexes: tuple[str, ...], scratch: Path) -> Pin:
    """The pin with a commit or a checksum. A Python pin without a version gets the latest."""
    if pin.checksum or pin.kind != "python":
        return replace(pin, checksum=resolve(pin, remotes))
    with scratch_folder(scratch) as folder:
        releases = Releases(pin, remotes, indexes, folder)
        file = releases.choose(pin.ref or LATEST)
        return replace(pin, ref=pin.ref or str(file.version), checksum=releases.checksum_of(file))


def version(pin: Pin, remotes: Remotes) -> str:
    """A locked pin's version, from the tags around its commit. Empty if the pin asks for none."""
    if pin.kind != "git" or not (pin.version or "version" in pin.args):
        return ""
    return using(Origin.of(pin, remotes), lambda repo: versions.version_of(repo, pin))


def locked(
    pin: Pin,
    data: bytes,
    remotes: Remotes,
    indexes: tuple[str, ...],
    scratch: Path,
    also: Sequence[Pin] = (),
    kinds: Collection[str] = tuple(PIN_FIELDS),
) -> bytes:
    """The text of a pin's file, locked.

    `also` is every override of the pin: the hashes of other commits are dropped. A source that is
    not of one of these `kinds` is not reached, and keeps its hash.
    """
    own, *others = (
        resolved(one, remotes, indexes, scratch) if one.kind in kinds else one
        for one in (pin, *also)
    )
    trees = {}
    for one in (own, *others):
        if one.kind in kinds:
            fetch.require_fixes(one, remotes)
        if one.kind in kinds and one.checksum not in trees:
            with scratch_folder(scratch) as folder:
                trees[one.checksum] = fetch.unpatched(one, remotes, indexes, folder)[1]
        elif one.checksum in pin.trees:
            trees.setdefault(one.checksum, pin.trees[one.checksum])
    # Once a commit is recorded, a new, moved or deleted tag must not change its version.
    if pin.kind in kinds and (not pin.version or pin.checksum not in pin.trees):
        own = replace(own, version=version(own, remotes))
    return rewritten(data, pin, replace(own, trees=trees))


def locked_flavor(data: bytes, file: str, pin_name: str, commit: str, version: str = "") -> bytes:
    data = with_text(data, file, ("pins", pin_name, "commit"), commit)
    return with_text(data, file, ("pins", pin_name, "version"), version) if version else data


def rewritten(data: bytes, old: Pin, new: Pin) -> bytes:
    """The file of `old`, changed to say `new`."""
    before = {"version": old.version, **old.fields}
    for key, value in position(new).items():
        if before[key] != value:
            data = with_text(data, old.file, (key,), value)
    for checksum in {**new.trees, **old.trees}:
        data = with_text(data, old.file, ("trees", checksum), new.trees.get(checksum))
    return data
