"""From finished images to what is pushed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Callable

from pinwheel.execute.actions import stage_result
from pinwheel.execute.finished_images import Finished
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.release.cosign import Signer
from pinwheel.release.image_push import ImageRelease, check_image, push_image
from pinwheel.release.index_push import IndexRelease, check_index, push_index
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.provenance.describe import documents_of
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp


def documents(
    scheduler: Scheduler, project: Project, finished: Finished, subject: str
) -> list[Document]:
    """The documents of a finished image. Of all that they say, a stamp changes only the digest."""
    built = stage_result(scheduler, project, finished.node).identity
    found = documents_of(scheduler, project, finished.node, "image", subject, built)
    return [document.moved_to(built, finished.image.identity) for document in found]


def release_of(
    scheduler: Scheduler,
    project: Project,
    images: Sequence[Finished],
    stamp: Stamp,
    names: Sequence[str],
    move_tags: bool,
    subject: str,
    image_file: Path | None = None,
    record: ReleaseRecord | None = None,
    signer: Signer | None = None,
) -> ImageRelease | IndexRelease:
    """The release of an image or an index.

    `subject` is what its documents call it. Without one, it has none.
    """
    movable = [name for name in names if move_tags or name.endswith(":latest")]
    each = {}
    for one in images:
        attached = documents(scheduler, project, one, subject) if subject else []
        tests = [t for t in record.tests if t.platform in ("", one.platform)] if record else []
        own = record and replace(record, tests=tests)
        bases = project.base_names(one.node)
        each[one.platform] = ImageRelease(
            one.image.identity, (), (), attached, bases, None, own, signer
        )
    if len(each) > 1:
        return IndexRelease(each, names, movable, stamp.index_annotations, image_file, signer)
    return replace(each[images[0].platform], names=names, movable=movable, image_file=image_file)


def check_release(session: Session, release: ImageRelease | IndexRelease) -> None:
    if isinstance(release, IndexRelease):
        check_index(session, release)
    else:
        check_image(session, release)


def push_release(
    session: Session,
    release: ImageRelease | IndexRelease,
    say: Callable[[str], object] = lambda _: None,
) -> str:
    """Gives the digest that its names have."""
    if isinstance(release, IndexRelease):
        return push_index(session, release, say)
    return push_image(session, release, say)
