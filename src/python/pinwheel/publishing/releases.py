"""From finished images to what is pushed, and the check that no two of them share a name."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.builds.releases import Finished
from pinwheel.builds.scheduler import Steps, stage_result
from pinwheel.builds.session import Session
from pinwheel.dockerfile.links import familiar
from pinwheel.errors import InputError
from pinwheel.project.project import Planned
from pinwheel.project.stamp import Stamp
from pinwheel.provenance.describe import documents_of
from pinwheel.provenance.documents import Document
from pinwheel.provenance.release_record import ReleaseRecord
from pinwheel.publishing.images import ImageRelease, check_image
from pinwheel.publishing.indexes import IndexRelease, check_index
from pinwheel.publishing.signing import Signer


class Claims:
    """The names that the targets of one run would write."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, Hashable]] = {}

    def add(self, target: str, image: Hashable, names: Sequence[str], fix: str) -> None:
        """Two targets may share a name only if their `image` is the same."""
        for name in names:
            owner, theirs = self._owners.setdefault(familiar(name), (target, image))
            if theirs != image:
                first, second = sorted((owner, target))
                raise InputError(f"{first} and {second} would both be named {name}.", fix)


def documents(project: Planned, finished: Finished, subject: str) -> Steps[list[Document]]:
    """Of all that they say, a stamp changes only the digest."""
    built = (yield from stage_result(finished.node)).identity
    found = yield from documents_of(project, finished.node, "image", subject, built)
    return [document.moved_to(built, finished.image.identity) for document in found]


def release_of(
    project: Planned,
    images: Sequence[Finished],
    stamp: Stamp,
    names: Sequence[str],
    move_tags: bool,
    subject: str,
    image_file: Path | None = None,
    record: ReleaseRecord | None = None,
    signer: Signer | None = None,
) -> Steps[ImageRelease | IndexRelease]:
    """`subject` is what its documents call it. Without one, it has none."""
    movable = [name for name in names if move_tags or name.endswith(":latest")]
    each = {}
    for one in images:
        attached = (yield from documents(project, one, subject)) if subject else []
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
