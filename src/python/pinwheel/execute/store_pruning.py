"""The job that lists the stores, and prunes what neither the checkout nor a release needs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pinwheel import disk
from pinwheel.cache import older_records, pruning
from pinwheel.cache.pruning import Item
from pinwheel.cache.records import Kind
from pinwheel.cache.shared import SharedStore, mentions
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.client import STORE_REPOSITORY, stored_name
from pinwheel.errors import RegistryError
from pinwheel.execute import (
    build_keys,
    cache_query,
    compiler_caches,
    costs,
    mount_listings,
    package_files,
    refresh,
)
from pinwheel.execute.results import Result, as_base
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.oci import helper_tags, removal
from pinwheel.oci.repository import Manifest
from pinwheel.workspace.joined import parents_first
from pinwheel.workspace.project import Project

_KINDS = {"image": "images", "built": "images", "last": "images", "steps": "step caches"}


@dataclass(frozen=True)
class Limits:
    age: float | None = None  # In seconds.
    size: int | None = None
    shared: bool = False  # Whether they are for the shared store, not this machine's.
    is_dry: bool = False


def prune(session: Session, projects: Sequence[Project], limits: Limits) -> str:
    """Gives a table of each store."""
    needed = needed_here(session, projects)
    text = _prune(f"{session.settings.cache_dir}", [*local_items(session, needed)], limits, False)
    if not limits.shared and not limits.is_dry and not prune_steps(session, limits):
        cause = "BuildKit's own cache was not pruned to that size, as a build has a cache mount"
        session.warnings.append(f"{cause}. Run this again when it has ended.")
    contents = None
    with session.sharing() as shared:
        if shared:
            steps = (
                shared.steps_name(group.dockerfile, older_records.steps_of(group, compares_times))
                for project in projects
                for group in _groups(project)
                for compares_times in (False, True)
            )
            needed |= {*steps, *_needed_by_team(session, projects)}
            contents = _SharedContents(shared, needed)
    if contents:
        text += _prune(session.settings.shared_store, contents.items, limits, True)
        if limits.shared and not limits.is_dry:
            contents.delete_chosen()
    elif limits.shared:
        raise RegistryError("the shared store could not be pruned.", "check it, and run again.")
    return text


def needed_here(session: Session, projects: Sequence[Project]) -> set[str]:
    """The names of all that this machine has published, or would use for these projects."""
    published = {value["image"] for _, value, _ in session.store.records("published")}
    return published | _needed(session, projects)


def _groups(project: Project) -> list[StageGroup]:
    return project.groups.closure([root.node for root in project.plan.roots])


def _needed(session: Session, projects: Sequence[Project]) -> set[str]:
    needed: set[str] = set()
    linked: dict[Ref, Result] = {}
    for project in parents_first(projects):
        groups = _groups(project)
        known = cache_query.recorded(session, groups, project.context, linked)[0]
        built = ((ref.name, result) for ref, result in known.items() if ref.kind == "stage")
        linked.update((Ref("link", f"{project.name}#{node}"), as_base(one)) for node, one in built)
        needed.update(result.identity for result in known.values())
        needed.update(costs.time_key(group) for group in groups)
        needed.update(key for group in groups for key in refresh.record_keys(group).values())
        needed.update(key for group in groups for key in compiler_caches.keys(group))
        needed.update(name for group in groups for name in package_files.stored_names(group))
    images = [name for name in needed if name.startswith("sha256:")]
    return {*needed, *filter(None, (build_keys.files_hash(session, one, False) for one in images))}


def _needed_by_team(session: Session, projects: Sequence[Project]) -> set[str]:
    """What the checkout needs, as an empty runner sees it.

    This machine may have other results for its keys.
    """
    with session.store.scratch() as scratch:
        runner = Session(replace(session.settings, cache_dir=scratch), session.engine)
        runner.trusts_tags = False
        needed = _needed(runner, projects)
    if runner.warnings:
        raise RegistryError("it failed while it was read.")
    return needed


def _prune(title: str, items: list[Item], limits: Limits, is_shared: bool) -> str:
    before = None if limits.age is None else time.time() - limits.age
    removed = pruning.doomed(items, before, limits.size) if limits.shared == is_shared else []
    for item in () if limits.is_dry else removed:
        item.remove()
    return pruning.table(title, items, removed, limits.is_dry)


def local_items(session: Session, needed: set[str]) -> Iterator[Item]:
    """Records stay: they are small, and let a pruned result still key what was built from it."""
    store, used = session.store, dict[str, float]()
    kinds: tuple[tuple[Kind, str], ...] = (
        ("stage", "image"),
        ("base", "image"),
        ("image", "image"),
    )
    for kind, field in (*kinds, ("pin", "tree"), ("wheel", "sha256"), ("package", "folder")):
        for _, value, at in store.records(kind):
            name = value[field]
            used[name] = max(at, used.get(name, 0))
            if value.get("files") in needed:
                needed.add(name)
    # A job that was killed in a push or a pull leaves the image's name in the shared store.
    ends = (":image-", ":built-", "@")
    ours = (f"{STORE_REPOSITORY}:", *(session.settings.shared_store + end for end in ends))
    names = [stored_name(one) if one.startswith("sha256:") else one for one in used if ":" in one]
    images = {image.id: image for image in session.engine.images(names)}
    for image in images.values():
        ids = {image.id, *image.stored_ids}
        # Any other tag is a release's or the user's own.
        is_kept = not needed.isdisjoint(ids) or any(not tag.startswith(ours) for tag in image.tags)
        at = max(used.get(name, 0) for name in (*ids, *image.tags))
        yield Item("images", image.size, at, is_kept, partial(session.engine.untag, *image.tags))
    for name, at in used.items():
        if ":" not in name and (folder := store.folder(name)).is_dir():
            yield Item(
                "pins, packages and wheels",
                _size(folder),
                at,
                name in needed,
                partial(store.drop, name),
            )
    yield from _blobs(session, needed)
    for folder in filter(Path.is_dir, store.copies.glob("*")):
        remove = partial(disk.remove_unless_held, folder)
        yield Item("context copies", _size(folder), folder.stat().st_mtime, False, remove)
    for file in store.hashes.glob("*"):
        status, remove = file.stat(), partial(file.unlink, missing_ok=True)
        yield Item("file hashes", status.st_size, status.st_mtime, False, remove)
    for folder in filter(Path.is_dir, store.git_cache.glob("*")):
        at = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        yield Item("git repositories", _size(folder), at, False, partial(_drop_repository, folder))


def _blobs(session: Session, needed: set[str]) -> Iterator[Item]:
    """The components that Pinwheel wrote itself, and the layers that images link."""
    blobs = session.store.blobs
    manifests = filter(None, (blobs.manifest(one) for one in needed if one.startswith("sha256:")))
    kept = {*needed, *(blob["digest"] for manifest in manifests for blob in manifest.blobs)}
    linked = (value for _, value, _ in session.store.records("layer"))
    kept.update(value["digest"] for value in linked if value["part_of"] in needed)
    for file in blobs.folder.glob("*"):
        status, remove = file.stat(), partial(file.unlink, missing_ok=True)
        yield Item("layers", status.st_size, status.st_mtime, f"sha256:{file.name}" in kept, remove)


def prune_steps(session: Session, limits: Limits) -> bool:
    """Prunes BuildKit's own cache, which holds on to layers. False if a build is in the way.

    In the user's engine it is not ours to prune.
    """
    if not session.engine.overrides:
        return True
    prune = ("builder", "prune", "--force", "--all")
    if limits.age is not None:
        session.engine.run(*prune, f"--filter=until={limits.age:.0f}s")
    if limits.size is None:
        return True
    with mount_listings.of_all(session) as is_safe:  # BuildKit lists them to add up its size.
        if is_safe:
            session.engine.run(*prune, f"--keep-storage={limits.size}")
    return is_safe


def _drop_repository(folder: Path) -> None:
    with disk.locked(folder.with_suffix(".lock")):
        disk.remove_tree(folder)


def _size(folder: Path) -> int:
    paths = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(path).st_size for path in paths)


class _SharedContents:
    """What the shared store holds. The `remove` of an item only chooses it for `delete_chosen`."""

    def __init__(self, shared: SharedStore, needed: set[str]) -> None:
        self._shared = shared
        self._manifests: dict[str, Manifest] = {}  # By tag.
        for tag in shared.repository.tags():
            # Unlike a lookup, this must not take a failure for absence where a tag is not ours.
            read = shared.manifest if shared.is_ours(tag) else shared.repository.manifest
            if manifest := read(tag):
                self._manifests[tag] = manifest
        self._chosen: list[str] = []
        self.items = list(self._items(needed))

    def delete_chosen(self) -> None:
        chosen, kept = set(self._chosen), set[str]()
        for tag, manifest in self._manifests.items():
            if manifest.digest not in chosen and not helper_tags.is_about_another(tag):
                kept.update((manifest.digest, *(entry["digest"] for entry in manifest.manifests)))
        digests = {tag: manifest.digest for tag, manifest in self._manifests.items()}
        removal.remove(self._shared.repository, tags=digests, doomed=self._chosen, kept=kept)

    def _items(self, needed: set[str]) -> Iterator[Item]:
        """A registry tells no last use, so an image is as old as the newest record of it."""
        shared, written = self._shared, dict[str, float]()
        manifests, kinds, kept = dict[str, Manifest](), dict[str, str](), set(needed)
        ids: dict[str, str] = {}
        for tag, manifest in self._manifests.items():
            names, at = mentions(manifest)
            if shared.is_ours(tag) and tag.startswith("image-"):  # Its id need not be its digest.
                ids[manifest.digest] = tag.replace("image-", "sha256:")
                names = {ids[manifest.digest]}
            written.update(
                (name, max(at, written.get(name, 0))) for name in (*names, manifest.digest)
            )
            # Deleting a manifest deletes all of its tags.
            if not shared.is_ours(tag) or not needed.isdisjoint({*names, shared.named(tag)}):
                kept.update((manifest.digest, *(entry["digest"] for entry in manifest.manifests)))
            if shared.is_ours(tag):
                manifests[manifest.digest] = manifest
                record = "compiler caches" if "-compiler_cache-" in tag else "records"
                kinds[manifest.digest] = _KINDS.get(tag.partition("-")[0], record)
        written.update({digest: written[image_id] for digest, image_id in ids.items()})
        counted: set[str] = set()
        # A layer counts for the last of its images to go, since only then is it freed.
        for digest in sorted(manifests, key=lambda name: (name not in kept, -written[name])):
            blobs = {blob["digest"]: blob["size"] for blob in manifests[digest].blobs}
            size = sum(size for name, size in blobs.items() if name not in counted)
            counted.update(blobs)
            remove = partial(self._chosen.append, digest)
            yield Item(kinds[digest], size, written[digest], digest in kept, remove)
