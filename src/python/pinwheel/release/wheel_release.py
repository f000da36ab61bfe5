"""Wheels on their way to an index: made, checked against what is there, and then uploaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from pinwheel.errors import BuildError
from pinwheel.execute import stage_wheels
from pinwheel.execute.session import Session
from pinwheel.execute.stage_wheels import BuiltWheel
from pinwheel.release import wheel_upload
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.wheel_upload import Destination


@dataclass(frozen=True)
class WheelRelease:
    """The wheels of one index, each with its documents."""

    destination: Destination
    wheels: Sequence[tuple[BuiltWheel, Sequence[Document]]]

    @property
    def names(self) -> list[str]:
        return [wheel.result.file for wheel, _ in self.wheels]


def check_wheels(session: Session, release: WheelRelease) -> None:
    """Finds each conflict with what is published, and writes nothing."""
    root = session.settings.workspace
    with (
        _files(session, release) as (paths, scratch),
        wheel_upload.rehearsed(release.destination, paths, root, scratch, lambda _: None),
    ):
        pass


def push_wheels(session: Session, release: WheelRelease, say: Callable[[str], None]) -> None:
    root, destination = session.settings.workspace, release.destination
    with _files(session, release) as (paths, scratch):
        wheel_upload.publish_wheels(destination, paths, root, scratch, say)
        for path, (_, documents) in zip(paths, release.wheels):
            beside = [path.with_name(path.name + document.suffix) for document in documents]
            for file, document in zip(beside, documents):
                file.write_bytes(document.data)
            wheel_upload.publish_beside(destination, path, beside, root, say)


@contextmanager
def _files(session: Session, release: WheelRelease) -> Iterator[tuple[list[Path], Path]]:
    """Copies of the wheels, and a scratch folder."""
    with session.store.scratch() as scratch:
        paths = []
        for number, (wheel, _) in enumerate(release.wheels):
            folder = scratch / str(number)
            found = stage_wheels.build_wheel(session, wheel.spec, wheel.image, folder)
            if found is None or found.identity != wheel.result.identity:
                raise BuildError(f"{wheel.result.file} was removed during the run.", "run again.")
            paths.append(folder / found.file)
        yield paths, scratch
