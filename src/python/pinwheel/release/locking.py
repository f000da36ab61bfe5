"""The jobs that lock, move and bisect pins."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Node, Pin, Plan
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from pinwheel.release import preflight
from pinwheel.release.flavors import Flavor, load_flavor
from pinwheel.release.lock_file import Lock
from pinwheel.release.recipe import Recipe
from pinwheel.release.session import Session
from pinwheel.sources import bump, locking
from pinwheel.sources.bisection import Bisection, Verdict
from pinwheel.sources.pins import load_pin, overridden


def overrides(pin: Pin, flavors: Sequence[Flavor]) -> dict[str, Pin]:
    """By the file of each flavor that has its own commit or ref for the pin."""
    tables = {flavor.file: flavor.table.table("pins") for flavor in flavors}
    return {
        file: overridden(pin, table.table(pin.name))
        for file, table in tables.items()
        if pin.name in table.values
    }


def reloaded(pin: Pin, data: bytes) -> Pin:
    """From a new text of its file."""
    folder = posixpath.dirname(pin.file)
    patches = {posixpath.join(folder, name): content for name, content in pin.patches}
    return load_pin(pin.file, {**patches, pin.file: data})


def lock_pins(
    session: Session, pins: Collection[Pin], flavors: Sequence[Flavor], files: Mapping[str, bytes]
) -> dict[str, bytes]:
    """`files` holds the pins' and the flavors' files. Returns them as they should be."""
    files, remotes = dict(files), session.remotes
    with session.store.scratch() as scratch:
        for pin in pins:
            own = replace(pin, checksum=locking.resolve(pin, remotes))
            also = []
            for file, other in overrides(own, flavors).items():
                if not other.checksum:
                    other = replace(other, checksum=locking.resolve(other, remotes))
                    version = locking.version(other, remotes)
                    files[file] = locking.locked_flavor(
                        files[file], file, pin.name, other.checksum, version
                    )
                also.append(other)
            indexes = session.settings.indexes
            files[pin.file] = locking.locked(pin, files[pin.file], remotes, indexes, scratch, also)
    return files


def with_files(recipe: Recipe, files: Mapping[str, bytes], lock: Lock) -> Recipe:
    """As it will be once these files of pins and flavors, and this lock, are written."""
    pins = tuple(reloaded(p, files[p.file]) if p.file in files else p for p in recipe.pins)
    flavors = (load_flavor(f.file, files[f.file]) if f.file in files else f for f in recipe.flavors)
    return replace(recipe, pins=pins, flavors=tuple(flavors), lock=lock)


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
            also = list(overrides(pin, flavors).values())
            return bump.prepare(pin, data, to, session.remotes, scratch, also)
        return bump.prepare_arg(
            data, pin.file, arg_of(pin), to, session.remotes, scratch, pin.location
        )


def arg_of(pin: Pin) -> str:
    return pin.args.get("commit") or pin.args["ref"]


def trial_args(pin: Pin) -> dict[str, str]:
    """The build args that try a commit. Only a pin that is an ARG needs one."""
    return {} if pin.context else {arg_of(pin): pin.checksum}


def reaches(pin: Pin, nodes: Sequence[Node]) -> bool:
    """Whether the commit that is being tried is an input of any of these."""
    by_file = any(own.checksum == pin.checksum for node in nodes for own in node.pins)
    return by_file or any(trial_args(pin).keys() & node.stage.consulted for node in nodes)


def standings(session: Session, pins: Sequence[Pin]) -> list[bump.Standing]:
    return [bump.check(pin, session.remotes) for pin in pins]


def next_to_try(
    session: Session, pin: Pin, good: str, bad: str, verdicts: Sequence[Verdict]
) -> tuple[str, str, Pin | str]:
    """Replays a bisection. Gives its two ends as commits, then the pin to try or the result."""
    with session.store.scratch() as scratch:
        bisection = Bisection(pin, good, bad, session.remotes, scratch)
        for verdict in verdicts:
            bisection.mark(verdict)
        commit = bisection.next()
        answer = bisection.pin_at(commit) if commit else bisection.result()
        return bisection.good, bisection.bad, answer
