"""Compiler caches that travel: filled from the shared store before a build, and saved after it.

Each stage has a mount of its own, so a runner pulls only what that stage has compiled before.
Nothing here can fail a build: without its cache, a compile is only slower.

A mount is filled and collected by calls of their own. In the stage's call they would be in
BuildKit's key of its RUN, could fail it, and would delay its dependents.
"""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cache.records import MountedPacksRecord, hashed
from pinwheel.dockerfile.stage import CacheMount, Ref
from pinwheel.engine import mount_files
from pinwheel.engine.client import Engine, Image
from pinwheel.errors import BuildError
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.text import size_text

if TYPE_CHECKING:
    from pinwheel.cache.shared import SharedStore

# What ccache and sccache keep beside their entries. A setting must not reach another machine.
_NO_ENTRY = re.compile(
    r"^(tmp|lock)/|(^|/)(stats|CACHEDIR\.TAG|ccache\.conf|\.sccache\w*)$|\.(lock|alive|tmp\.[^/]*)$"
)
_BYTES_PER_FILE = 2048  # What a tar can add.


@dataclass(frozen=True)
class Cache:
    key: str  # In the shared store.
    node: str
    mount: mount_files.Mount
    lost: tuple[str, ...] = ()  # The packs that the shared store lists, and could not give.
    is_private: bool = False  # Its new entries can hold a private build arg, so they stay here.


def keys(group: StageGroup) -> list[str]:
    return [key for key, _, _ in _mounts(group)]


def ids(group: StageGroup, is_uncached: bool) -> dict[str, dict[str, str]]:
    """What BuildKit is to call the mounts, by node.

    It empties those of an uncached build, so they differ.
    """
    found: dict[str, dict[str, str]] = {}
    for member in group.members or [group]:
        own = {mount.id: _id(key, is_uncached) for key, _, mount in _mounts(member)}
        found.update((node.name, own) for node in member.nodes)
    return found


def of_node(groups: Iterable[StageGroup], node: Node) -> list[tuple[str, CacheMount]]:
    """A node's compiler caches, each with what BuildKit calls it."""
    group = next(one for one in groups if node.name in (own.name for own in one.nodes))
    named = ids(group, is_uncached=False)[node.name]
    return [(named[mount.id], mount) for mount in node.compiler_caches]


def restore(
    session: Session, group: StageGroup, images: Mapping[Ref, Image], on: Engine
) -> list[Cache]:
    """Gives the caches to `save` once the group is built."""
    caches = []
    for key, node, mount in _mounts(group):
        image = _image_below(group, node, images)
        if image is None or (
            on.builder_name and not image.place
        ):  # No RUN there can start from it.
            continue
        options = mount_files.options_of(mount)
        place = mount_files.Mount(on, image.name, node.stage.platform, _id(key), options)
        cache = Cache(key, node.name, place)
        with _at_no_risk(session, cache, "restored") as scratch, session.sharing() as shared:
            if shared:
                cache = replace(cache, lost=_pull(session, shared, cache, scratch))
        caches.append(cache)
    return caches


def save(session: Session, caches: Sequence[Cache]) -> None:
    """Saves what a build added to its compiler caches, and reports how many entries it reused."""
    for cache in caches:
        with _at_no_risk(session, cache, "saved") as scratch:
            before, now = mount_files.changes(cache.mount, scratch)
            used = {
                path: entry.size
                for path, entry in now.items()
                if before.get(path) != entry and not _NO_ENTRY.search(path)
            }
            hits = sum(path in before and before[path].size == size for path, size in used.items())
            if used:
                session.events.append(Event("compiler cache", cache.key, hits, total=len(used)))
                with session.sharing(write=True) as shared:
                    if shared and not cache.is_private:
                        _push(session, shared, cache, used, scratch)


def _pull(session: Session, shared: SharedStore, cache: Cache, scratch: Path) -> tuple[str, ...]:
    from pinwheel.cache import packs  # Slow to import, and a hit needs none.

    listed = packs.newest(packs.read(shared, cache.key), session.settings.compiler_cache_bytes)
    if not listed:
        return ()
    made_at = mount_files.time_made(cache.mount.engine, cache.mount.id)
    if made_at and _is_known_to_hold(session, cache.mount, made_at, {one.name for one in listed}):
        return ()
    present = mount_files.packs_in(cache.mount, scratch) if made_at else set()
    files, lost = {}, []
    for pack in (pack for pack in listed if pack.name not in present):
        with (scratch / pack.name).open("wb") as file:
            if shared.repository.download(pack.digest, file):
                files[pack.name] = scratch / pack.name
            else:
                lost.append(pack.name)
    names = sorted({*present, *files})
    if files:
        mount_files.unpack(cache.mount, files, scratch)
    session.save(_packs_key(cache.mount), MountedPacksRecord(names, time.time()))
    if lost:
        cause = f"Part of the shared compiler cache of {cache.node} is damaged"
        session.warnings.append(f"{cause}, so that part is compiled again.")
    return tuple(lost)


def _is_known_to_hold(
    session: Session, mount: mount_files.Mount, made_at: float, packs: set[str]
) -> bool:
    """Whether a mount held these packs at the last look, and has not been pruned since.

    That is quicker to ask than a RUN that looks again.
    """
    last = session.store.load(MountedPacksRecord, _packs_key(mount))
    return bool(last and packs.issubset(last.names) and made_at <= last.at)


def _packs_key(mount: mount_files.Mount) -> str:
    return " ".join((mount.id, *mount.options, mount.engine.other_name))


def _push(
    session: Session, shared: SharedStore, cache: Cache, used: Mapping[str, int], scratch: Path
) -> None:
    from pinwheel.cache import packs

    def sound() -> list[packs.Pack]:
        listed = (pack for pack in packs.read(shared, cache.key) if pack.name not in cache.lost)
        return [pack for pack in listed if shared.repository.has_blob(pack.digest, pack.size)]

    there = {item for pack in sound() for item in pack.files.items()}
    room = most = session.settings.compiler_cache_bytes
    paths = []
    for path, size in (item for item in used.items() if item not in there):
        if (room := room - size - _BYTES_PER_FILE) < 0:
            cause = f"The compiler cache of {cache.node} is saved only in part"
            session.warnings.append(f"{cause}: its limit is {size_text(most)}.")
            break
        paths.append(path)
    if paths:
        name = uuid.uuid4().hex
        with mount_files.packed(cache.mount, name, paths, scratch) as files:
            new = packs.make(name, files, scratch / name)
        with (scratch / name).open("rb") as file:
            shared.repository.put_blob(new.blob, file)
        # The list is read again, since another writer may have added to it during the upload.
        packs.write(shared, cache.key, packs.newest([*sound(), new], most), scratch)


@contextmanager
def _at_no_risk(session: Session, cache: Cache, action: str) -> Iterator[Path]:
    try:
        with session.store.scratch() as scratch:
            yield scratch
    except (BuildError, OSError) as error:
        session.warnings.append(f"The compiler cache of {cache.node} was not {action}: {error}")


def _mounts(group: StageGroup) -> Iterator[tuple[str, Node, CacheMount]]:
    """The stages of one group share a mount, under the name of the first."""
    for member in group.members or [group]:
        seen = set()
        for node in member.nodes:
            for mount in (mount for mount in node.compiler_caches if mount.id not in seen):
                seen.add(mount.id)
                yield (
                    f"{group.dockerfile} {node.name} {node.stage.platform} {mount.id}",
                    node,
                    mount,
                )


def _id(key: str, is_uncached: bool = False) -> str:
    return f"pinwheel-{'trial' if is_uncached else 'compiler'}-{hashed(key)[:24]}"


def _image_below(group: StageGroup, node: Node, images: Mapping[Ref, Image]) -> Image | None:
    nodes = {Ref("stage", one.name): one for one in group.nodes}
    while node.inputs[0] in nodes:
        node = nodes[node.inputs[0]]
    return images.get(node.inputs[0])
