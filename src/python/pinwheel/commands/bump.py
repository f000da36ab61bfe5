"""`bump`: moving a pin, and listing the pins that are behind."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pinwheel.bump import pin_holders
from pinwheel.bump.pin_holders import Moves
from pinwheel.dockerfile import document
from pinwheel.errors import InputError, suggest
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.locks import pins_and_bases
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import BumpSettings
from pinwheel.sources.pins import arg_pins
from pinwheel.text import read_bytes
from pinwheel.workspace import spec_reader
from pinwheel.workspace.project import Project

__all__ = ["Moves", "after", "behind", "bump", "check", "find_pins", "only", "pins_in"]

_P = TypeVar("_P", bound=Project)


def check(settings: BumpSettings) -> None:
    if settings.check == bool(settings.to):
        raise InputError("`bump` takes either --to or --check.", "give one of them.")


def behind(
    session: Session, pins: Sequence[Pin], projects: Sequence[Project], settings: BumpSettings
) -> list[str]:
    """A line for each of the pins, and of the flavors' own, that is behind its ref."""
    selected = session.settings.flavors
    scoped = [(pin, pin_holders.scope_of(pin, projects, selected, settings.arch)) for pin in pins]
    return [str(one) for one in pin_holders.standings(session, scoped) if one.needs_bump]


def bump(session: Session, pin: Pin, projects: Sequence[Project], settings: BumpSettings) -> Moves:
    """Gives the new files with their evidence, and writes none of them."""
    scope = pin_holders.scope_of(pin, projects, session.settings.flavors, settings.arch)
    names = [pin.file, *(flavor.file for flavor in scope.flavors)]
    files = {name: (session.settings.workspace / name).read_bytes() for name in names}
    return pin_holders.prepare(session, pin, scope, files, settings.to)


def after(moves: Moves, project: _P) -> _P:
    """The project as it will be once the moves are written."""
    spec = pins_and_bases.with_files(project.spec, moves.files, project.spec.lock)
    if (path := project.plan.dockerfile) in moves.files:
        spec = replace(spec, dockerfile=document.load(moves.files[path], path))
    return project.replanned(spec, {})


def find_pins(
    root: Path, settings: Settings, word: str, arg: str = "", repo: str = ""
) -> list[Pin]:
    """The pins that a word of the command line names.

    `word` is a pin's name, folder or file; or a Dockerfile, for the ARGs that are pins.
    """
    path = os.path.relpath(word, root) if word else ""
    every = spec_reader.read_pins(root, settings.pins, root)
    named = [
        pin for pin in every if word == pin.name or path in (pin.file, os.path.dirname(pin.file))
    ]
    if not word or (named and not arg):
        return named or list(every)
    if not os.path.isfile(word):
        raise InputError(f"there is no pin {word}.", suggest(word, (pin.name for pin in every)))
    return pins_in(document.load(read_bytes(Path(word), word), path), arg, repo)


def pins_in(dockerfile: document.Dockerfile, arg: str = "", repo: str = "") -> list[Pin]:
    """The ARGs of a Dockerfile that are pins, or just the one that is named."""
    return [arg_pins.find(dockerfile, arg, repo)] if arg else arg_pins.all_in(dockerfile)


def only(pins: Sequence[Pin]) -> Pin:
    if len(pins) != 1:
        cause = f"this takes one pin, and there are {', '.join(p.name for p in pins) or 'none'}."
        raise InputError(cause, "name one, or a Dockerfile and its --arg.")
    return pins[0]
