"""The jobs that lock pins and bases."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pinwheel.errors import InputError
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import PIN_FIELDS, Node, Pin, Plan
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from pinwheel.sources.pins import resolution
from pinwheel.sources.pins.pin_file import load_pin
from pinwheel.workspace import image_dependencies, preflight
from pinwheel.workspace import pin_overrides as pin_overrides
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.flavors import Flavor, load_flavor
from pinwheel.workspace.lock_file import Lock, lock_path
from pinwheel.workspace.project import Project

_P = TypeVar("_P", bound=Project)


def reloaded(pin: Pin, data: bytes) -> Pin:
    """A pin, from a new text of its file."""
    folder = posixpath.dirname(pin.file)
    patches = {posixpath.join(folder, name): content for name, content in pin.patches}
    return load_pin(pin.file, {**pin.patch_files, **patches, pin.file: data})


def reloaded_flavors(flavors: Sequence[Flavor], files: Mapping[str, bytes]) -> list[Flavor]:
    return [load_flavor(f.file, files[f.file]) if f.file in files else f for f in flavors]


@dataclass(frozen=True)
class Locks:
    """What locking has found so far."""

    files: Mapping[str, bytes]  # The pin and flavor files that change.
    locks: Mapping[str, Lock]  # By Dockerfile, with its old packages less those of no stage.

    def applied(self, project: _P) -> _P:
        return image_dependencies.changed(project, self._applied_alone)

    def _applied_alone(self, project: _P) -> _P:
        old = project.spec.lock
        lock = replace(self.locks.get(project.plan.dockerfile, old), packages=old.packages)
        return project.replanned(with_files(project.spec, self.files, lock), {})

    def with_lock(self, project: Project, lock: Lock) -> Locks:
        return replace(self, locks={**self.locks, project.plan.dockerfile: lock})

    def with_packages(self, dockerfile: str, packages: Mapping[str, Mapping[str, str]]) -> Locks:
        lock = self.locks[dockerfile]
        lock = replace(lock, packages={**lock.packages, **packages})
        return replace(self, locks={**self.locks, dockerfile: lock})

    def to_write(self, projects: Iterable[Project]) -> dict[str, bytes]:
        old = {project.plan.dockerfile: project.spec.lock for project in projects}
        changed = {lock_path(name): new for name, new in self.locks.items() if new != old[name]}
        return {**self.files, **{path: lock.dump() for path, lock in changed.items()}}


def lock_sources(
    session: Session,
    projects: Sequence[Project],
    flavors: frozenset[str],
    in_part: Collection[str] = (),
) -> Locks:
    """The job that locks the pins of these flavors, and then their bases.

    The Dockerfiles `in_part` may have other projects, so nothing is dropped from their locks.
    """
    nodes = (node for one in projects for node in one.plan.closure(one.selected(flavors)))
    in_use = list({pin.name: pin for node in nodes for pin in node.pins}.values())
    used = {pin.file for pin in in_use}
    pins = {pin.file: pin for one in projects for pin in one.spec.pins if pin.file in used}
    every = {flavor.file: flavor for one in projects for flavor in one.spec.flavors}
    old = {path: (session.settings.workspace / path).read_bytes() for path in (*pins, *every)}
    new = lock_pins(session, list(pins.values()), list(every.values()), old, in_use)
    files, locks = {path: data for path, data in new.items() if data != old[path]}, {}
    for path in sorted({one.plan.dockerfile for one in projects}):
        own = [one for one in projects if one.plan.dockerfile == path]
        loose = [one.replanned(with_files(one.spec, files, Lock()), {}) for one in own]
        kept = own[0].spec.lock
        kept = kept if path in in_part else still_used(kept, [one.plan for one in loose])
        nodes = (node for one in loose for node in one.plan.closure(one.selected(flavors)))
        found = lock_bases(session, bases_to_lock(kept, nodes, session.settings.refresh), path)
        locks[path] = replace(kept, bases={**kept.bases, **found})
    return Locks(files, locks)


def open_stages(project: Project, flavors: frozenset[str]) -> list[str]:
    groups = project.groups.closure(project.selected(flavors))
    return [group.root.name for group in groups if any(node.stage.is_open for node in group.nodes)]


def lock_pins(
    session: Session,
    pins: Collection[Pin],
    flavors: Sequence[Flavor],
    files: Mapping[str, bytes],
    in_use: Collection[Pin] | None = None,
) -> dict[str, bytes]:
    """Locks pins. `files` holds the pins' and the flavors' files. Returns them as they should be.

    `in_use` are the pins as the selected flavors have them. Where these take a package in place of
    a repository, only the package needs to be in reach.
    """
    files, remotes, indexes = dict(files), session.remotes, session.indexes
    with session.store.scratch() as scratch:
        for pin in pins:
            used: set[str] = {one.kind for one in in_use or () if one.file == pin.file}
            kinds = used or set(PIN_FIELDS)
            own = resolution.resolved(pin, remotes, indexes, scratch) if pin.kind in kinds else pin
            every = pin_overrides.all_of(own, reloaded_flavors(flavors, files))
            for index in range(len(every)):
                if (one := every[index]).pin.kind in kinds and _is_loose(one):
                    new = resolution.resolved(one.pin, remotes, indexes, scratch)
                    new = replace(new, version=resolution.version(new, remotes))
                    files[one.flavor.file] = one.rewritten(files[one.flavor.file], new)
                    # An architecture that follows this override is locked with it.
                    every = pin_overrides.all_of(own, reloaded_flavors(flavors, files))
            also, data = [one.pin for one in every], files[pin.file]
            files[pin.file] = resolution.locked(pin, data, remotes, indexes, scratch, also, kinds)
    return files


def _is_loose(override: pin_overrides.Override) -> bool:
    """A version that the pin has too borrows its checksum, and would lose it in the next bump."""
    return not override.pin.checksum or (override.pin.kind == "python" and override.holds)


def with_files(spec: BuildSpec, files: Mapping[str, bytes], lock: Lock) -> BuildSpec:
    """The spec as it will be once these files of pins and flavors, and this lock, are written."""
    pins = tuple(reloaded(p, files[p.file]) if p.file in files else p for p in spec.pins)
    flavors = tuple(reloaded_flavors(spec.flavors, files))
    return replace(spec, pins=pins, flavors=flavors, lock=lock)


def still_used(lock: Lock, plans: Sequence[Plan]) -> Lock:
    """What the lock says of the bases and nodes of these plans, which were made without it."""
    named = {name for plan in plans for name in preflight.floating_bases(plan.nodes.values())}
    known = {name for plan in plans for name in plan.nodes}
    every = [node for plan in plans for node in plan.nodes.values()]
    lockable = {node.name for node in every if node.stage.can_be_locked}
    lockable.update(ref.name for node in every for ref in node.inputs if ref.kind == "image")
    return replace(
        lock,
        bases={name: digest for name, digest in lock.bases.items() if name in named},
        packages={name: listed for name, listed in lock.packages.items() if name in known},
        files={name: files for name, files in lock.files.items() if name in lockable},
        open={name: why for name, why in lock.open.items() if name in known},
    )


def bases_to_lock(lock: Lock, nodes: Iterable[Node], refresh: Collection[str]) -> list[str]:
    floating = preflight.floating_bases(nodes)
    return [name for name in floating if name not in lock.bases or {"all", name} & {*refresh}]


def lock_bases(session: Session, wanted: Sequence[str], dockerfile: str) -> dict[str, str]:
    """What each tag points at now."""
    found = {}
    for text in wanted:
        name = names.parse(text)
        if name.is_local:
            image = session.engine.image(text)
            digest = session.engine.keep(text).id if image else ""
        else:
            digest = Repository(name, session.access).digest(name.reference) or ""
        if not digest:
            place = "the engine" if name.is_local else name.registry
            raise InputError(f"{place} has no image {text}.", "check the name.", dockerfile)
        found[text] = digest
    return found
