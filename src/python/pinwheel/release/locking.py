"""The jobs that lock pins and bases."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from pinwheel.errors import InputError
from pinwheel.graph.nodes import PIN_FIELDS, Node, Pin, Plan
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from pinwheel.release import overrides as pin_overrides
from pinwheel.release import preflight
from pinwheel.release.bisecting import arg_of as arg_of
from pinwheel.release.bisecting import next_to_try as next_to_try
from pinwheel.release.bisecting import reaches as reaches
from pinwheel.release.bisecting import trial_args as trial_args
from pinwheel.release.flavors import Flavor, load_flavor
from pinwheel.release.lock_file import Lock
from pinwheel.release.recipe import Recipe
from pinwheel.release.session import Session
from pinwheel.sources import bump, locking
from pinwheel.sources.pins import load_pin


def overrides(pin: Pin, flavors: Sequence[Flavor]) -> dict[str, Pin]:
    """By the file of each flavor that has its own commit or ref for the pin."""
    found = pin_overrides.all_of(pin, flavors)
    return {one.flavor.file: one.pin for one in found if not one.section.arch}


def reloaded(pin: Pin, data: bytes) -> Pin:
    """From a new text of its file."""
    folder = posixpath.dirname(pin.file)
    patches = {posixpath.join(folder, name): content for name, content in pin.patches}
    return load_pin(pin.file, {**pin.patch_files, **patches, pin.file: data})


def reloaded_flavors(flavors: Sequence[Flavor], files: Mapping[str, bytes]) -> list[Flavor]:
    return [load_flavor(f.file, files[f.file]) if f.file in files else f for f in flavors]


def lock_pins(
    session: Session,
    pins: Collection[Pin],
    flavors: Sequence[Flavor],
    files: Mapping[str, bytes],
    in_use: Collection[Pin] | None = None,
) -> dict[str, bytes]:
    """`files` holds the pins' and the flavors' files. Returns them as they should be.

    `in_use` are the pins as the selected flavors have them. Where these take a package in place
    of a repository, only the package needs to be in reach.
    """
    files, remotes, indexes = dict(files), session.remotes, session.settings.indexes
    with session.store.scratch() as scratch:
        for pin in pins:
            used: set[str] = {one.kind for one in in_use or () if one.file == pin.file}
            kinds = used or set(PIN_FIELDS)
            own = locking.resolved(pin, remotes, indexes, scratch) if pin.kind in kinds else pin
            every = pin_overrides.all_of(own, reloaded_flavors(flavors, files))
            for index in range(len(every)):
                if (one := every[index]).pin.kind in kinds and _is_loose(one):
                    new = locking.resolved(one.pin, remotes, indexes, scratch)
                    new = replace(new, version=locking.version(new, remotes))
                    files[one.flavor.file] = one.rewritten(files[one.flavor.file], new)
                    # An architecture that follows this override is locked with it.
                    every = pin_overrides.all_of(own, reloaded_flavors(flavors, files))
            also, data = [one.pin for one in every], files[pin.file]
            files[pin.file] = locking.locked(pin, data, remotes, indexes, scratch, also, kinds)
    return files


def _is_loose(override: pin_overrides.Override) -> bool:
    """A version that the pin has too borrows its checksum, and would lose it in the next bump."""
    return not override.pin.checksum or (override.pin.kind == "python" and override.holds)


def with_files(recipe: Recipe, files: Mapping[str, bytes], lock: Lock) -> Recipe:
    """As it will be once these files of pins and flavors, and this lock, are written."""
    pins = tuple(reloaded(p, files[p.file]) if p.file in files else p for p in recipe.pins)
    flavors = tuple(reloaded_flavors(recipe.flavors, files))
    return replace(recipe, pins=pins, flavors=flavors, lock=lock)


def still_used(lock: Lock, plans: Sequence[Plan]) -> Lock:
    """What the lock says of the bases and nodes of these plans, which were made without it."""
    named = {name for plan in plans for name in preflight.floating_bases(plan.nodes.values())}
    known = {name for plan in plans for name in plan.nodes}
    return Lock(
        {name: digest for name, digest in lock.bases.items() if name in named},
        {name: listed for name, listed in lock.packages.items() if name in known},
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
            manifest = Repository(name).manifest(name.reference)
            digest = manifest.digest if manifest else ""
        if not digest:
            place = "the engine" if name.is_local else name.registry
            raise InputError(f"{place} has no image {text}.", "check the name.", dockerfile)
        found[text] = digest
    return found


def prepare_bump(
    session: Session, pin: Pin, flavors: Sequence[Flavor], data: bytes, to: str
) -> bump.Bump:
    """An ARG pin has no context, and its file is the Dockerfile."""
    with session.store.scratch() as scratch:
        if pin.context:
            also = [one.pin for one in pin_overrides.all_of(pin, flavors)]
            indexes = session.settings.indexes
            return bump.prepare(pin, data, to, session.remotes, scratch, also, indexes)
        return bump.prepare_arg(
            data, pin.file, arg_of(pin), to, session.remotes, scratch, pin.location
        )


def standings(session: Session, pins: Sequence[Pin]) -> list[bump.Standing]:
    return [bump.check(pin, session.remotes, session.settings.indexes) for pin in pins]
