"""`bump`: moving a pin, and listing the pins that are behind."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pinwheel.bump import pin_holders
from pinwheel.bump.markdown import code
from pinwheel.bump.pin_holders import Moves
from pinwheel.commands.lock import Locked, lock_again
from pinwheel.dockerfile import document
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.keys import chained_facts
from pinwheel.graph.nodes import Pin
from pinwheel.locks import pins_and_bases
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import BumpSettings
from pinwheel.sources.pins import arg_pins
from pinwheel.text import read_bytes
from pinwheel.workspace import image_dependencies, spec_reader
from pinwheel.workspace.joined import parents_first
from pinwheel.workspace.project import Project

__all__ = [
    "Moves",
    "after",
    "behind",
    "bump",
    "check",
    "find_pins",
    "lock_reached",
    "markdown_of",
    "only",
    "pins_in",
    "reaches_a_lock",
]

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


def reaches_a_lock(moves: Moves, projects: Sequence[Project], settings: Settings) -> bool:
    """Whether `lock_reached` has work, which takes an engine."""
    may_move = all(one.ok for one in moves.bumps)
    return settings.lock_packages and may_move and bool(_reached_stages(moves, projects))


def lock_reached(scheduler: Scheduler, moves: Moves, projects: Sequence[Project]) -> Locked:
    """Locks again each locked stage that the moves reach. Nothing is written."""
    return lock_again(scheduler, _reached_stages(moves, projects))


def markdown_of(locked: Locked) -> str:
    """The section of a bump's report on its locked packages."""
    moved = locked.changes["moved"]
    lines = [f"- {code(name)}: {', '.join(map(code, moves))}" for name, moves in moved.items()]
    return "\n".join(["### Locked packages\n", *(lines or ["None has moved."]), ""])


def _reached_stages(moves: Moves, projects: Sequence[Project]) -> dict[Project, list[str]]:
    """By each project as it will be. A stage that is listed as open stays so."""
    found, reached = {}, set[Ref]()
    for old in parents_first(projects) if any(p.spec.lock.is_binding for p in projects) else ():
        new = image_dependencies.changed(old, partial(after, moves))
        lock, every = new.spec.lock, [flavor.name for flavor in new.spec.flavors]
        before, now = (_keys(project) for project in (old, new))
        changed: set[str] = set()
        for name, node in new.plan.nodes.items():
            if (
                now[name] != before.get(name)
                or reached & {*node.links}
                or changed & {*node.dependencies}
            ):
                changed.add(name)
        reached.update(Ref("link", f"{new.name}#{name}") for name in changed)
        flavors = frozenset(name for name in every if lock.binds(name, every))
        stages = changed.intersection(pins_and_bases.open_stages(new, flavors)) - set(lock.open)
        if stages and lock.is_binding:
            found[new] = [name for name in new.plan.nodes if name in stages]
    return found


def _keys(project: Project) -> dict[str, str]:
    """Each node's key, but for files and linked images, which a bump leaves as they are."""
    nodes = project.plan.nodes.values()
    links = {link: link.name for node in nodes for link in node.links}
    facts = chained_facts(nodes, lambda _: {}, links)
    return {ref.name: one.key for ref, one in facts.items() if ref.kind == "stage"}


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
