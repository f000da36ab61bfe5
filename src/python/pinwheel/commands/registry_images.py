"""The verbs for published images. They need a registry, and no engine or checkout.

Each takes the `Settings` for its retry timeout and its cache, and images by their names.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from pinwheel.cache.local import Store
from pinwheel.cache.pruning import parse_age
from pinwheel.engine import discovery
from pinwheel.errors import BuildError, InputError
from pinwheel.oci.access import Access, check_retry_timeout
from pinwheel.oci.repository import Repository
from pinwheel.release import diff as differences
from pinwheel.release import diff_report
from pinwheel.release import expire as expiry
from pinwheel.release import promote as promotion
from pinwheel.release.cosign import TYPES, Signer, Verifier, predicates_of
from pinwheel.release.find import Answer, Query, Search
from pinwheel.release.promote import Move, Requirements
from pinwheel.release.provenance import listing, lookup
from pinwheel.release.provenance.attached_files import LOCK_TYPE
from pinwheel.release.provenance.listing import env_lines, position
from pinwheel.release.provenance.published import Published, repository_name
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.settings.build import Settings
from pinwheel.sources.pins.at_hand import Sources
from pinwheel.workspace import checkouts

__all__ = [
    "Inspected",
    "Query",
    "ReleaseRecord",
    "Requirements",
    "Signer",
    "Verified",
    "Verifier",
    "bill_of_materials",
    "diff",
    "env_lines",
    "expire",
    "find",
    "inspect",
    "pins",
    "position",
    "promote",
    "sign",
    "verify",
]


@dataclass(frozen=True)
class Inspected:
    """Where an image came from."""

    place: str
    digest: str
    platforms: dict[str, str]  # Of an index, the digest of each.
    releases: Sequence[ReleaseRecord]


@dataclass(frozen=True)
class Verified:
    """An image that has the signature. Each document has `digest`, `type` and `signed`."""

    place: str
    digest: str
    documents: list[dict[str, object]]


def inspect(settings: Settings, name: str, platform: str) -> Inspected:
    whole = _image(settings, name)
    if not (records := whole.on(platform).records):
        fix = "publish it with Pinwheel, or copy it with `pinwheel promote`."
        raise BuildError(f"{name} has no provenance from Pinwheel.", fix)
    platforms = {own: image.digest for own, image in whole.platforms.items() if own}
    return Inspected(whole.place, whole.digest, platforms, records)


def bill_of_materials(settings: Settings, name: str, platform: str) -> bytes:
    image = _image(settings, name).on(platform)
    return image.bill(next(iter(image.records), None))


def pins(settings: Settings, name: str, pin: str) -> tuple[str, Sequence[Sequence[listing.Record]]]:
    """The image's digest, and each set of pins that gave it."""
    return lookup.candidates(name, pin, _access(settings))


def lock_of(settings: Settings, name: str) -> str:
    """The text of the lock that a nightly was built with."""
    if not (data := next(_image(settings, name).on("").documents(LOCK_TYPE), None)):
        raise BuildError(
            f"{name} has no lock attached.", "take the one of the commit that it names."
        )
    return data.decode()


def diff(settings: Settings, old: str, new: str, platform: str, form: str) -> str:
    """Reports how two published images differ. `form` is text, json or markdown."""
    images = [_image(settings, name) for name in (old, new)]
    before, after = (image.on(platform) if platform else image for image in images)
    return diff_report.FORMATS[form](differences.diff(before, after, _clones(settings)))


def find(settings: Settings, repository: str, query: Query) -> Sequence[Answer]:
    if not (query.pins or query.fixes or query.packages):
        raise InputError("there is nothing to look for.", "give --pin, --contains or --package.")
    place = Repository(repository_name(repository), _access(settings))
    return Search(place, Store(settings.cache_dir), _clones(settings)).run(
        query, not settings.cache
    )


def promote(
    settings: Settings,
    name: str,
    new_names: Sequence[str],
    required: Requirements,
    signer: Signer | None,
    say: Callable[[str], object],
) -> tuple[str, list[Move]]:
    """Gives the image's digest, and what each new name meant before."""
    image = _image(settings, name)
    return image.digest, promotion.promote(image, new_names, required, signer, say)


def expire(
    settings: Settings,
    repository: str,
    older_than: str | None,
    keep: int | None,
    globs: Sequence[str],
    deletes: bool,
) -> expiry.Expiry:
    if (keep is None and not older_than) or (keep or 0) < 0:
        raise InputError("it is not clear what is old.", "give --older-than, or --keep 0 or more.")
    rules = expiry.Rules(parse_age(older_than) if older_than else None, keep, globs)
    place = Repository(repository_name(repository), _access(settings), deletes)
    found = expiry.plan(place, rules)
    if deletes:
        expiry.delete(place, found)
    return found


def sign(settings: Settings, name: str, signer: Signer) -> str:
    """Gives the image's name with its digest."""
    promotion.sign_all(image := _image(settings, name), signer)
    return image.place


def verify(settings: Settings, name: str, verifier: Verifier) -> Verified:
    if not verifier.has_signed(image := _image(settings, name)):
        raise BuildError(f"{image.place} lacks that signature.")
    rows: list[dict[str, object]] = []
    for one in image.platforms.values():
        for media_type, kind in TYPES.items():
            attached = predicates_of(one, media_type)
            signed = verifier.predicates(one, kind) if attached else []
            rows += [{"digest": one.digest, "type": kind, "signed": p in signed} for p in attached]
    return Verified(image.place, image.digest, rows)


def _access(settings: Settings) -> Access:
    return Access(
        check_retry_timeout(settings.registry_patience), discovery.system().registry_settings
    )


def _image(settings: Settings, name: str) -> Published:
    return Published.named(name, _access(settings))


def _clones(settings: Settings) -> Sources:
    return Sources(checkouts.parse(settings.source, Path()), Store(settings.cache_dir).git_cache)
