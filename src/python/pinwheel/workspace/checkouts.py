"""`--source PIN=DIR`: a working checkout in place of a pin, which no release may hold."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Node, Pin
from pinwheel.text import shorten

_OPTION = "--source"


def parse(given: Iterable[str], base: Path) -> dict[str, str]:
    """The folder of each pin's checkout. A relative path starts at `base`."""
    found = {}
    for text in given:
        name, _, folder = text.partition("=")
        if not name or not folder:
            cause = f"{shorten(text)!r} is not PIN=DIR."
            raise InputError(cause, "write it as in mori=../mori.", _OPTION)
        found[name] = os.path.realpath(base / os.path.expanduser(folder))
    return found


def standing_in(pin: Pin, sources: Mapping[str, str]) -> Pin:
    """A checkout also stands in for each flavor's own version of the pin."""
    folder = sources.get(_own_name(pin))
    if folder is None:
        return pin
    changes = {"patches": pin.patches, "cherry_picks": pin.cherry_picks, "reverts": pin.reverts}
    unapplied = " and ".join(name for name, listed in changes.items() if listed)
    plain = replace(pin, patches=(), cherry_picks=(), reverts=(), checksum="", ref="", version="")
    return replace(plain, checkout=folder, unapplied=unapplied)


def check_read(names: Collection[str], pins: Iterable[Pin], nodes: Sequence[Node]) -> None:
    """Otherwise the build would succeed with none of the user's edits in it."""
    known = {pin.name: pin for pin in pins}
    read = {_own_name(p) for n in nodes for p in n.pins if Ref("pin", p.name) in n.inputs}
    for name in names:
        if name not in known:
            raise InputError(f"there is no pin {shorten(name)}.", suggest(name, known), _OPTION)
        if name not in read:
            cause = f"no selected stage reads the files of {name}, as {known[name].context}."
            others = f", or name one of {', '.join(sorted(read))}" if read else ""
            raise InputError(cause, f"select a flavor or a stage that does{others}.", _OPTION)


def require_pinned(nodes: Sequence[Node], pins: Iterable[Pin], contexts: Mapping[str, Ref]) -> None:
    """Refuses a checkout in a release, whose provenance must say what each source was."""
    for pin in (pin for node in nodes for pin in node.pins if pin.checkout):
        cause = f"the checkout {pin.checkout} stands in for this pin, so nothing is published."
        raise InputError(
            cause, "commit your work, move the pin to it, and drop --source.", pin.file
        )
    for pin in (pin for pin in pins if pin.context in contexts):
        for node in (node for node in nodes if contexts[pin.context] in node.inputs):
            cause = f"{node.name} reads a context named {pin.context} in place of this pin."
            fix = f"drop that context to publish. To try a checkout, give --source {pin.name}=DIR."
            raise InputError(cause, fix, pin.file)


def _own_name(pin: Pin) -> str:
    return pin.name.partition("/")[0]
