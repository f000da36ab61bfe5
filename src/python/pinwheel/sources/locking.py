"""Locking: a ref becomes a commit, and the hash of the commit's tree is recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.disk import scratch_folder
from pinwheel.graph.nodes import Pin
from pinwheel.sources import fetch, history
from pinwheel.sources.git import Remotes
from pinwheel.sources.origin import Origin
from pinwheel.sources.repository import using
from pinwheel.sources.toml_edit import with_text


def resolve(pin: Pin, remotes: Remotes) -> str:
    """The pin's commit or checksum; if it has none, the commit that its ref names now."""
    if pin.checksum:
        return pin.checksum
    if pin.kind != "git":
        fetch.require_locked(pin)
    line = pin.lines.get("ref", 0)
    return using(Origin.of(pin, remotes), lambda repo: repo.resolve(pin.ref, line)).commit


def version(pin: Pin, remotes: Remotes) -> str:
    """From the tag nearest to a locked pin's commit. Empty if the pin asks for no version."""
    if pin.kind != "git" or not (pin.version or "version" in pin.args):
        return ""
    return using(Origin.of(pin, remotes), lambda repo: history.version_of(repo, pin))


def locked(
    pin: Pin,
    data: bytes,
    remotes: Remotes,
    indexes: tuple[str, ...],
    scratch: Path,
    also: Sequence[Pin] = (),
) -> bytes:
    """`also` is every override of the pin: the hashes of other commits are dropped."""
    own, *others = (replace(one, checksum=resolve(one, remotes)) for one in (pin, *also))
    trees = {}
    for one in (own, *others):
        fetch.require_fixes(one, remotes)
        if one.checksum not in trees:
            with scratch_folder(scratch) as folder:
                trees[one.checksum] = fetch.unpatched(one, remotes, indexes, folder)[1]
    # Once a commit is recorded, a new, moved or deleted tag must not change its version.
    if not pin.version or pin.checksum not in pin.trees:
        own = replace(own, version=version(own, remotes))
    return rewritten(data, pin, replace(own, trees=trees))


def locked_flavor(data: bytes, file: str, pin_name: str, commit: str, version: str = "") -> bytes:
    data = with_text(data, file, ("pins", pin_name, "commit"), commit)
    return with_text(data, file, ("pins", pin_name, "version"), version) if version else data


def rewritten(data: bytes, old: Pin, new: Pin) -> bytes:
    """The file of `old`, changed to say `new`."""
    fields = {
        "ref": (old.ref, new.ref),
        "commit": (old.checksum, new.checksum),
        "version": (old.version, new.version),
    }
    for key, (before, after) in fields.items():
        if before != after:
            data = with_text(data, old.file, (key,), after)
    for checksum in {**new.trees, **old.trees}:
        data = with_text(data, old.file, ("trees", checksum), new.trees.get(checksum))
    return data
