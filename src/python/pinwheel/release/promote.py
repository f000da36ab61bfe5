"""`promote`: more names for a published image, with the same digest, documents and signatures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

from pinwheel.errors import BuildError, InputError
from pinwheel.oci import helper_tags
from pinwheel.oci.repository import Manifest, Repository
from pinwheel.release.cosign import Signer, Verifier
from pinwheel.release.image_push import check_places, set_tag, undoing
from pinwheel.release.provenance import attachments, verdicts
from pinwheel.release.provenance.published import Published, registry_name
from pinwheel.release.provenance.release_record import TestRun
from pinwheel.release.read_back import ReadBack


@dataclass(frozen=True)
class Requirements:
    tests: bool = False
    gpu: bool = False
    verifier: Verifier | None = None  # With one, only signed records of tests count.


@dataclass(frozen=True)
class Move:
    name: str
    before: str | None  # The digest that it named.


def promote(
    image: Published,
    names: Sequence[str],
    required: Requirements,
    signer: Signer | None = None,
    say: Callable[[str], object] = lambda _: None,
) -> list[Move]:
    """Gives an image more names.

    No name is set until every repository has it all. After a kill, it can be run again.
    """
    places = {}
    for text in names:
        if (name := registry_name(text)).digest or helper_tags.is_helper(name.tag):
            raise InputError(f"{text} cannot be a new name.", "give a repository and a tag.")
        places[text] = Repository(name, image.repository.access, writes=True)
    _require(image, required)
    moves = [Move(text, place.digest(place.name.reference)) for text, place in places.items()]
    check_places((places[move.name] for move in moves if move.before != image.digest), signer)
    for place in {place.name.repository: place for place in places.values()}.values():
        if place.name.repository != image.repository.name.repository:
            _copy(image, place, set())
        ReadBack().require_all_of(place, image.digest)
        if signer:
            sign_all(Published(place, image.digest), signer)
    for move in moves:
        place, is_there = places[move.name], move.before == image.digest
        say(f"{'already there:' if is_there else 'setting'} {move.name}@{image.digest}")
        if move.before and not is_there:  # Said first, since a kill would lose it.
            say(undoing(place, move.before))
        set_tag(place, image.manifest, is_contested=False)
    return moves


def sign_all(image: Published, signer: Signer) -> None:
    for one in {one.digest: one for one in (*image.platforms.values(), image)}.values():
        signer.sign(one)


def _require(image: Published, required: Requirements) -> None:
    verifier = required.verifier
    if verifier and not verifier.has_signed(image):
        raise BuildError(f"{image.place} lacks that signature.", "sign it with `pinwheel sign`.")
    for platform, one in image.platforms.items() if required.tests or required.gpu else ():
        records = verifier.records(one) if verifier else one.every_record
        if records:
            why = _fault([run for record in records for run in record.tests], required.gpu)
        else:
            why = "it has no signed record of tests" if verifier else "it has no record of tests"
        if why:
            cause = f"{image.place}{platform and f' for {platform}'} is not promoted: {why}."
            raise BuildError(cause, "publish it again with Pants, from where its tests pass.")


def _fault(runs: Sequence[TestRun], needs_gpu: bool) -> str:
    """Why the runs of all publishes together do not allow a promotion. Empty if they do."""
    if failing := verdicts.still_failing(runs):
        return f"{', '.join(failing)} failed, and did not pass later"
    if not any(run.passed for run in runs):
        return "no test of it is on record as passed"
    if not needs_gpu:
        return ""
    if skipped := verdicts.never_had_a_gpu(runs) or verdicts.gpu_cases_left_out(runs):
        return f"{', '.join(skipped)} skipped what needs a GPU"
    return "" if any(run.passed and run.gpus for run in runs) else "no test ran on a GPU"


def _copy(image: Published, place: Repository, seen: set[str], tag: str = "") -> bool:
    """Copies an image with all that refers to it.

    Gives whether the registry itself lists it as a referrer.
    """
    source, manifest = image.repository, image.manifest
    seen.add(image.digest)
    for entry in manifest.manifests:
        _copy(Published(source, entry["digest"]), place, seen, helper_tags.holder(entry["digest"]))
    place.copy_blobs(source, manifest)
    is_listed = place.put_manifest(manifest, tag)
    unlisted = []
    for digest, entry in {entry["digest"]: entry for entry in image.entries}.items():
        if digest not in seen and not _copy(Published(source, digest), place, seen):
            unlisted.append(entry)
    if unlisted:
        attachments.add_to_tag(place, image.digest, unlisted)
    for suffix in helper_tags.COSIGN_SUFFIXES if "subject" not in manifest.json else ():
        if theirs := source.manifest(name := helper_tags.beside(image.digest, suffix)):
            place.copy_blobs(source, theirs)
            place.put_manifest(_with_layers_of(theirs, place.manifest(name)), name)
    return is_listed


def _with_layers_of(theirs: Manifest, ours: Manifest | None) -> Manifest:
    """An older cosign keeps each signature as a layer, and none that is there may be lost."""
    kept = [layer for layer in ours.blobs[1:] if layer not in theirs.blobs] if ours else []
    if not kept:
        return theirs
    return Manifest.of(theirs.media_type, **{**theirs.json, "layers": [*theirs.blobs[1:], *kept]})
