"""The jobs that lock, move and bisect pins."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from pinwheel.release.flavors import Flavor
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
