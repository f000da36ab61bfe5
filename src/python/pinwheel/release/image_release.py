"""From finished images to what is pushed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Callable

from pinwheel.execute.actions import stage_result
from pinwheel.execute.finished_images import Finished
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.oci.manifests import Manifest
from pinwheel.release.cosign import Signer
from pinwheel.release.image_push import ImageRelease, check_image, push_image
from pinwheel.release.index_push import IndexRelease, check_index, push_index
from pinwheel.release.provenance import cyclonedx, slsa
from pinwheel.release.provenance.attached_files import LOCK_TYPE, Document
from pinwheel.release.provenance.describe import documents_of
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.release.push_form import PushForm
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp

_ATTESTATIONS = {slsa.MEDIA_TYPE: "provenance", cyclonedx.MEDIA_TYPE: "sbom"}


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
    form: PushForm | None = None,
    declined: Collection[str] = (),
) -> ImageRelease | IndexRelease:
    """The release of an image or an index.

    `subject` is what its documents call it. Without one, it has none. `declined` are
    types of attestation, as buildx names them, whose documents it does not get.
    """
    movable = [name for name in names if move_tags or name.endswith(":latest")]
    each = {}
    for one in images:
        attached = documents(scheduler, project, one, subject) if subject else []
        attached = [own for own in attached if _ATTESTATIONS.get(own.media_type) not in declined]
        # A nightly's lock has moved with its pins, so no commit holds it.
        if subject and scheduler.settings.nightly and project.spec.lock.is_binding:
            attached.append(Document(".lock", LOCK_TYPE, project.spec.lock.dump()))
        tests = [t for t in record.tests if t.platform in ("", one.platform)] if record else []
        own = record and replace(record, tests=tests)
        bases = project.base_names(one.node)
        own_form = form
        if form and scheduler.engine and not scheduler.engine.has_containerd_store:
            own_form = replace(form, annotations=stamp.annotations_of("manifest", one.platform))
        each[one.platform] = ImageRelease(
            one.image.identity, (), (), attached, bases, record=own, signer=signer, form=own_form
        )
    if len(each) > 1:
        return IndexRelease(
            each,
            names,
            movable,
            stamp.index_annotations,
            image_file,
            signer,
            form,
            entry_annotations={
                one: stamp.annotations_of("manifest-descriptor", one) for one in each
            },
        )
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
) -> Manifest:
    """Gives the manifest or the index that its first name has."""
    if isinstance(release, IndexRelease):
        return push_index(session, release, say)[0]
    return push_image(session, release, say)[0]
