"""The jobs that write outside the stores: wheels to their index, and a bake file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pinwheel import disk
from pinwheel.errors import PinwheelError
from pinwheel.execute import pin_trees
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.publishing.wheels import Destination, publish_beside, publish_wheels, rehearsed


def check_wheels(session: Session, destination: Destination, wheels: Sequence[str]) -> None:
    """`wheels` are files in the current folder."""
    paths, root = [Path(name).absolute() for name in wheels], session.settings.workspace
    with session.store.scratch() as scratch, rehearsed(destination, paths, root, scratch, _quiet):
        pass


def _quiet(_: str) -> None:
    pass


def fail(_: Session, error: PinwheelError) -> None:
    """Stands for what was left out of a release, so that the run says so and fails."""
    raise error


def publish_index(
    session: Session, destination: Destination, wheels: Mapping[str, Sequence[str]]
) -> None:
    """`wheels` gives the documents of each. All are files in the current folder."""
    with session.store.scratch() as scratch:
        paths = [Path(name).absolute() for name in wheels]
        publish_wheels(destination, paths, session.settings.workspace, scratch, print)
    for path, documents in zip(paths, wheels.values()):
        publish_beside(
            destination, path, [*map(Path, documents)], session.settings.workspace, print
        )


def write_bake(session: Session, file: str, text: str, trees: Sequence[tuple[Pin, str]]) -> None:
    """Paths are from the workspace."""
    root = session.settings.workspace
    for pin, folder in trees:
        disk.remove_tree(root / folder)
        pin_trees.copy_pin(session, pin, pin_trees.fetch_pin(session, pin), root / folder)
    disk.write_atomically(root / file, text.encode(), 0o644)
