"""From finished images to what is pushed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.execute.actions import stage_result
from pinwheel.execute.releases import Finished
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.project.project import Planned
from pinwheel.project.stamp import Stamp
from pinwheel.provenance.describe import documents_of
from pinwheel.provenance.documents import Document
from pinwheel.provenance.release_record import ReleaseRecord
from pinwheel.publishing.images import ImageRelease, check_image, push_image
from pinwheel.publishing.indexes import IndexRelease, check_index, push_index
from pinwheel.publishing.signing import Signer


def documents(
    scheduler: Scheduler, project: Planned, finished: Finished, subject: str
) -> list[Document]:
    """Of all that they say, a stamp changes only the digest."""
    built = stage_result(scheduler, project, finished.node).identity
    found = documents_of(scheduler, project, finished.node, "image", subject, built)
    return [document.moved_to(built, finished.image.identity) for document in found]


def release_of(
    scheduler: Scheduler,
    project: Planned,
    images: Sequence[Finished],
    stamp: Stamp,
    names: Sequence[str],
    move_tags: bool,
    subject: str,
    image_file: Path | None = None,
    record: ReleaseRecord | None = None,
    signer: Signer | None = None,
) -> ImageRelease | IndexRelease:
    """`subject` is what its documents call it. Without one, it has none."""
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


def push_release(session: Session, release: ImageRelease | IndexRelease) -> str:
    """Gives the digest that its names have."""
    if isinstance(release, IndexRelease):
        return push_index(session, release)
    return push_image(session, release)
