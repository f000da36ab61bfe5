"""The commits that a pin brings when it was moved by an edit, and not by `bump`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from pinwheel.bump import pin_move
from pinwheel.errors import InputError, PinwheelError
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.sources.pins import arg_pins
from pinwheel.workspace.project import Project


def described(
    session: Session, old_and_new: Sequence[tuple[Project, Project]]
) -> tuple[list[str], list[str]]:
    """Markdown for each git pin that has another commit, and a note for each that failed.

    Only a repository that the old side names too is asked, since the new may be a stranger's.
    """
    moves: dict[tuple[str, str, str], tuple[Pin, Pin]] = {}
    for before, now in old_and_new:
        old_pins = _git_pins(before)
        for name, new in _git_pins(now).items():
            old = old_pins.get(name)
            if old and old.location == new.location and _position(old) != _position(new):
                moves.setdefault((new.location, _position(old), _position(new)), (old, new))
    sections, notes = [], []
    for old, new in moves.values():
        try:
            sections.append(pin_move.compared(old, _position(new), session.remotes).markdown())
        except PinwheelError as error:
            notes.append(f"the commits of {new.name} are not listed: {error.cause}")
    return sections, notes


def _git_pins(project: Project) -> dict[str, Pin]:
    """The git pins by name: those of pin files, and those that are ARGs of the Dockerfile."""
    pins = list(project.plan.pins.values())
    answered = {name for pin in pins for name in pin.args.values()}
    with suppress(InputError):
        own = arg_pins.all_in(project.spec.dockerfile)
        pins += [pin for pin in own if answered.isdisjoint(pin.args.values())]
    public = (pin for pin in pins if not pin.has_private_location)
    return {pin.name: pin for pin in public if pin.kind == "git" and _position(pin)}


def _position(pin: Pin) -> str:
    return pin.checksum or pin.ref
