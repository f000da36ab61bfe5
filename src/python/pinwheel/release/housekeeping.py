"""The job that lists the stores, and prunes what neither the checkout nor a release needs."""

from __future__ import annotations

import calendar
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pinwheel import disk
from pinwheel.builder.engine import STORE_REPOSITORY, stored_name
from pinwheel.graph.units import Unit
from pinwheel.release import stages, survey
from pinwheel.release.session import Session
from pinwheel.store import pruning
from pinwheel.store.pruning import Item
from pinwheel.store.records import Kind
from pinwheel.store.shared import CREATED, SharedStore, record_in


@dataclass(frozen=True)
class Limits:
    age: float | None = None  # In seconds.
    size: int | None = None
    shared: bool = False  # Whether they are for the shared store, not this machine's.


def tidy(session: Session, wanted: Sequence[tuple[Sequence[Unit], str]], limits: Limits) -> str:
    """`wanted` holds the units and the context of each Dockerfile in the checkout."""
    needed = {value["image"] for _, value, _ in session.store.records("published")}
    for units, context in wanted:
        needed.update(r.identity for r in survey.remembered(session, units, context)[0].values())
        needed.update(stages.time_key(unit) for unit in units)
    images = [name for name in needed if name.startswith("sha256:")]
    needed.update(filter(None, (stages.files_hash(session, image, False) for image in images)))

    text = _prune(f"{session.settings.cache}", [*_local(session, needed)], limits, False)
    if not limits.shared:
        _prune_steps(session, limits)
    with session.sharing() as shared:
        if shared:
            steps = (shared.steps_name(u.dockerfile, u.root.name) for us, _ in wanted for u in us)
            items = [*_shared(shared, {*needed, *steps})]
            text += _prune(session.settings.shared, items, limits, True)
    return text


def _prune(title: str, items: list[Item], limits: Limits, is_shared: bool) -> str:
    before = None if limits.age is None else time.time() - limits.age
    removed = pruning.doomed(items, before, limits.size) if limits.shared == is_shared else []
    for item in removed:
        item.remove()
    return pruning.table(title, items, removed)


def _local(session: Session, needed: set[str]) -> Iterator[Item]:
    """Records stay: they are small, and let a pruned result still key what was built from it."""
    store, used = session.store, dict[str, float]()
    kinds: tuple[tuple[Kind, str], ...] = (("stage", "image"), ("base", "image"))
    for kind, field in (*kinds, ("pin", "tree"), ("wheel", "sha256")):
        for _, value, at in store.records(kind):
            name = value[field]
            used[name] = max(at, used.get(name, 0))
            if value.get("files") in needed:
                needed.add(name)
    for image in session.engine.images(stored_name(name) for name in used if ":" in name):
        # Any other tag is a release's or the user's own.
        is_named = any(not tag.startswith(f"{STORE_REPOSITORY}:") for tag in image.tags)
        remove = partial(session.engine.attempt, "rmi", stored_name(image.id))
        yield Item(
            "images", image.size, used.get(image.id, 0), is_named or image.id in needed, remove
        )
    for name, at in used.items():
        if ":" not in name and (folder := store.folder(name)).is_dir():
            yield Item(
                "pins and wheels", _size(folder), at, name in needed, partial(store.drop, name)
            )
    for folder in filter(Path.is_dir, store.git_cache.glob("*")):
        at = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        yield Item("git repositories", _size(folder), at, False, partial(_drop_repository, folder))


def _prune_steps(session: Session, limits: Limits) -> None:
    """BuildKit's own cache holds on to layers. In the user's engine it is not ours to prune."""
    if session.engine.overrides:
        prune = ("builder", "prune", "--force", "--all")
        if limits.age is not None:
            session.engine.run(*prune, f"--filter=until={limits.age:.0f}s")
        if limits.size is not None:
            session.engine.run(*prune, f"--keep-storage={limits.size}")


def _drop_repository(folder: Path) -> None:
    with disk.locked(folder.with_suffix(".lock")):
        disk.remove_tree(folder)


def _size(folder: Path) -> int:
    paths = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(path).st_size for path in paths)


def _shared(shared: SharedStore, needed: set[str]) -> Iterator[Item]:
    """A registry tells no last use, so an image is as old as the newest record of it."""
    repository, written, counted = shared.repository, dict[str, float](), set[str]()
    rows = []
    for tag in filter(shared.is_ours, repository.tags()):
        if manifest := repository.manifest(tag):
            record = record_in(manifest)
            names = {manifest.digest, shared.named(tag), record.get("key")}
            names.update(item for item in record.get("value", {}).values() if isinstance(item, str))
            if created := manifest.json.get("annotations", {}).get(CREATED) if record else None:
                at = calendar.timegm(time.strptime(created, "%Y-%m-%dT%H:%M:%SZ"))
                written.update((name, max(at, written.get(name, 0))) for name in names if name)
            rows.append((bool(names & needed), tag, manifest))
    # Needed ones first, so that a layer that they share is not counted as freed.
    for is_needed, tag, manifest in sorted(rows, key=lambda row: not row[0]):
        blobs = {blob["digest"]: blob["size"] for blob in manifest.blobs}
        size = sum(size for digest, size in blobs.items() if digest not in counted)
        counted.update(blobs)
        kind = {"image": "images", "steps": "step caches"}.get(tag.partition("-")[0], "records")
        remove = partial(repository.delete_manifest, manifest.digest)
        yield Item(kind, size, written.get(manifest.digest, 0), is_needed, remove)
