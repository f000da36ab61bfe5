"""Giving an image its names in registries. Every step can be run again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from pinwheel.engine.client import Image
from pinwheel.errors import BuildError, DamagedBlobError, ImmutableTagError, RegistryError
from pinwheel.execute import damaged_layers, image_contents, image_transfers
from pinwheel.execute.session import Session
from pinwheel.oci import helper_tags, layers, names
from pinwheel.oci.repository import Manifest, Repository
from pinwheel.release.cosign import Signer
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.provenance.attachments import attach
from pinwheel.release.provenance.published import Published
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.release.push_form import PushForm
from pinwheel.release.read_back import ReadBack
from pinwheel.release.tag_claims import set_new_tag

_REBUILD = "run again, with --pinwheel-load, and the image is built anew."


@dataclass(frozen=True)
class ImageRelease:
    image_id: str
    names: Sequence[str]
    movable: Sequence[str]  # Those of the names that may already mean another image.
    documents: Sequence[Document] = ()
    bases: Sequence[str] = ()  # Their repositories may have some of its layers.
    image_file: Path | None = None  # Where `package` writes its `.image.json`.
    record: ReleaseRecord | None = None
    signer: Signer | None = None
    form: PushForm | None = None

    @property
    def sets_tags(self) -> bool:
        return not (self.form and self.form.by_digest)


def check_image(session: Session, release: ImageRelease) -> None:
    """All that can be known to stop its push. It moves no tag."""
    _, places, before, others = _survey(session, release)
    check_places(
        (place for text, place in places.items() if text in others or not before[text]),
        release.signer,
    )


def check_places(places: Iterable[Repository], signer: Signer | None) -> None:
    for place in {place.name.repository: place for place in places}.values():
        place.check_writable()
    if signer:
        signer.check()


def _survey(
    session: Session, release: ImageRelease
) -> tuple[Publisher, dict[str, Repository], dict[str, Manifest | None], dict[str, Manifest]]:
    """The publisher, each name's repository and present image, and the names that are taken."""
    publisher = Publisher(session, release)
    places = {text: Repository(names.parse(text), session.access, True) for text in release.names}
    before = {
        text: publisher.named_by(place) if release.sets_tags else None
        for text, place in places.items()
    }
    others = {text: old for text, old in before.items() if old and not publisher.is_ours(old)}
    refuse_moves(others, release.movable, release.image_id)
    return publisher, places, before, others


def push_image(
    session: Session, release: ImageRelease, say: Callable[[str], object] = lambda _: None
) -> list[Manifest]:
    """Gives the manifest that each name has. Its digest is not always the image's id.

    The image, its documents and its signatures are all there before a name is set, and the image
    and its documents have been read back.
    """
    publisher, places, before, others = _survey(session, release)
    form = release.form or PushForm()
    for text, place in places.items():
        old = None if form.edits_manifest else before[text]
        there = old if old and text not in others and publisher.is_sound(place, old) else None
        is_contested = not before[text] and text not in release.movable
        manifest = there or publisher.push(text, place)
        if not (manifest and publisher.is_ours(manifest) and place.is_whole(manifest)):
            raise BuildError(f"after its push, {text} is not our image.", "run again.")
        if (edited := form.applied(manifest)) != manifest:
            place.put_manifest(manifest := edited)
        publisher.require_pullable(place, manifest)
        publisher.describe(place, manifest)
        if release.sets_tags and not there:
            set_tag(place, manifest, is_contested)
        session.record("published", text, image=release.image_id)
        moved = f", moved from {others[text].digest}" if text in others else ""
        say(f"{'already there:' if there else 'pushed'} {text}@{manifest.digest}{moved}")
        if text in others:
            say(undoing(place, others[text].digest))
    return [manifest for _, manifest in publisher.done]


def set_tag(place: Repository, manifest: Manifest, is_contested: bool) -> None:
    """A tag `is_contested` if it is new, and may not be moved."""
    tag = place.name.reference
    if place.digest(tag) != manifest.digest:
        if is_contested:
            set_new_tag(place, manifest, tag)
        else:
            place.put_manifest(manifest, tag)
        if place.digest(tag) != manifest.digest:
            cause = f"after its push, {place.name.repository}:{tag} is not our image."
            raise BuildError(cause, "run again.")


def undoing(place: Repository, old: str) -> str:
    name = place.name
    return f"  to undo: pinwheel promote {name.repository}@{old} {name.repository}:{name.reference}"


def refuse_moves(others: Mapping[str, Manifest], movable: Sequence[str], new: str) -> None:
    """Refuses to move a tag that may not move.

    `others` are the names that mean something else now.
    """
    if taken := [text for text in others if text not in movable]:
        listed = "".join(f"\n  {text} is {others[text].digest}" for text in taken)
        cause = f"nothing was pushed, since a release tag would move to {new}:{listed}"
        fix = "release another version, or move it with --pinwheel-publish-move-tags."
        raise BuildError(cause, fix)


class Publisher:
    def __init__(self, session: Session, release: ImageRelease) -> None:
        self.session, self.release, self.id = session, release, release.image_id
        self.local = session.engine.stored_image(self.id)
        self.done: list[tuple[Repository, Manifest]] = []
        self._manifests: dict[str, Manifest] = {}
        self._read_back = ReadBack(session.settings.cache_dir / "read-back", session.settings.run)

    def named_by(self, place: Repository) -> Manifest | None:
        """The manifest that a name means.

        Each is fetched once, since Docker Hub counts that against a quota.
        """
        digest = place.digest(place.name.reference)
        if digest and digest not in self._manifests and (found := place.manifest(digest)):
            self._manifests[digest] = found
        return self._manifests.get(digest or "")

    def is_ours(self, manifest: Manifest) -> bool:
        if not self._has_right_compression(manifest):
            return False
        if any(manifest == own for _, own in self.done):
            return True
        if manifest.stands_for(self.id) or (
            self.local and manifest.stands_for(self.local.engine_id)
        ):
            return True
        # An engine of the other kind may have pushed it, with its layers compressed another way.
        stored = self._in_store()
        return bool(
            stored and stored[1].blobs and manifest.stands_for(stored[1].blobs[0]["digest"])
        )

    def is_sound(self, place: Repository, manifest: Manifest) -> bool:
        return place.is_whole(manifest) and not self._read_back.damaged_blobs(place, manifest)

    def require_pullable(self, place: Repository, manifest: Manifest) -> None:
        try:
            self._read_back.require_manifest(place, manifest.digest)
        except DamagedBlobError as error:
            raise self._with_best_fix(error) from None

    def describe(self, place: Repository, manifest: Manifest) -> None:
        release, name = self.release, place.name.repository
        if not any((name, manifest) == (one.name.repository, its) for one, its in self.done):
            documents = [one.moved_to(self.id, manifest.digest) for one in release.documents]
            if release.record and documents:
                documents.append(release.record.document(manifest.digest, documents))
            for digest in attach(place, manifest, documents):
                self._read_back.require_manifest(place, digest)
            if release.signer:
                release.signer.sign(Published(place, manifest.digest))
        self.done.append((place, manifest))

    def push(self, text: str, place: Repository) -> Manifest | None:
        """Pushes the cheapest way: a manifest alone, links to blobs, by the engine, or a copy."""
        stored = self._in_store()
        sources = [*([stored] if stored else []), *self.done]
        near = [one for one in sources if one[0].name.registry == place.name.registry]
        # Only an engine that knows the image by its manifest pushes those very bytes.
        local = self.local
        is_exact = local and local.engine_id == self.id and self.session.engine.has_containerd_store
        if is_exact and not near and place.digest(self.id):
            self._refuse_damaged(place)
            near = [(place, found) for found in filter(None, [place.manifest(self.id)])]
        for source, manifest in near or (sources if not is_exact else []):
            try:
                self._copy(source, manifest, place)
                return manifest
            except RegistryError as error:
                if not local or isinstance(error, ImmutableTagError):
                    raise
        if not local:
            raise BuildError(f"the image for {text} is gone.", "run again.")
        self._refuse_damaged(place)
        if is_exact and self.release.form and (uploaded := self._upload(local, place)):
            return uploaded
        # Not to the name itself, which must not move until the image has been read back.
        engine, holder = self.session.engine, helper_tags.holder(self.id)
        self.session.note_image(name := f"{place.name.repository}:{holder}")
        try:
            image_transfers.push(engine, self.id, name, self.session.access)
        finally:
            engine.untag(name)
        self.session.store.forget("image", name)
        return place.manifest(holder)

    def _upload(self, image: Image, place: Repository) -> Manifest | None:
        """Pushes by the digest alone, which an engine cannot."""
        with self.session.store.scratch() as scratch:
            if not (files := image_contents.exact(self.session, image, scratch)):
                return None
            self._read_back.note_mounts(place, place.put_blobs(*files, self._bases))
        place.put_manifest(files.manifest)
        return files.manifest

    @property
    def _bases(self) -> list[Repository]:
        parsed = map(names.parse, self.release.bases)
        return [Repository(name, self.session.access) for name in parsed if not name.is_local]

    def _copy(self, source: Repository, manifest: Manifest, place: Repository) -> None:
        try:
            self._read_back.note_mounts(place, place.copy_blobs(source, manifest, self._bases))
        except DamagedBlobError as error:
            raise self._with_best_fix(error, [error.digest]) from None
        self._manifests[manifest.digest] = manifest
        if not place.digest(manifest.digest):
            place.put_manifest(manifest)

    def _with_best_fix(
        self, error: DamagedBlobError, suspects: Sequence[str] = ()
    ) -> RegistryError:
        """The error with the fix that fits.

        If the store's copy is the damaged one, the next run can replace it.
        """
        is_near = self.session.settings.shared_store.startswith(f"{error.registry}/")
        if is_near and damaged_layers.look_for(self.session, self.id, suspects):
            return RegistryError(error.cause, _REBUILD)
        return error

    def _in_store(self) -> tuple[Repository, Manifest] | None:
        with self.session.sharing() as shared:
            if shared and (
                manifest := damaged_layers.sound_manifest(self.session, shared, self.id)
            ):
                return (
                    (shared.repository, manifest) if self._has_right_compression(manifest) else None
                )
        return None

    def _has_right_compression(self, manifest: Manifest) -> bool:
        """Whoever can pull zstd can pull gzip too."""
        allows_zstd = self.session.settings.compression == "zstd"
        return allows_zstd or not any(map(layers.is_zstd, manifest.blobs))

    def _refuse_damaged(self, place: Repository) -> None:
        """The store's registry would link the engine's push to its damaged copy of a layer."""
        error = None
        with self.session.sharing() as shared:
            is_near = shared and shared.repository.name.registry == place.name.registry
            if shared and is_near and damaged_layers.known(self.session, shared, self.id):
                error = damaged_layers.unhealed(shared, self.id)
        if error:
            raise error
