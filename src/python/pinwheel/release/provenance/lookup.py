"""Which pins a published image was built from."""

from __future__ import annotations

import json

from pinwheel.errors import BuildError, InputError, suggest
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.repository import Repository
from pinwheel.release.provenance import slsa
from pinwheel.release.provenance.attachments import attached
from pinwheel.release.provenance.listing import Record, own_name
from pinwheel.text import shorten


def candidates(
    image: str, only: str = "", access: Access | None = None
) -> tuple[str, list[list[Record]]]:
    """The image's digest, and each distinct set of pins that gave it."""
    name = names.parse(image)
    if name.is_local:
        raise InputError(f"{image} is in no registry.", "give the name that it was published as.")
    repository = Repository(name, access)
    manifest = repository.manifest(name.reference)
    if manifest is None:
        raise InputError(f"the registry has no image {image}.", "check the name and the tag.")
    # From Docker's classic store, release 5fcd5df named an image by its configuration.
    config = [blob["digest"] for blob in manifest.blobs[:1]]
    found = [
        pins
        for digest in (manifest.digest, *(entry["digest"] for entry in manifest.manifests))
        for data in attached(repository, digest, slsa.MEDIA_TYPE)
        for subject in (digest, *config)
        if (pins := slsa.pins_in(data, subject)) is not None
    ]
    if not found:
        fix = "publish it with Pinwheel, or copy it together with its referrers."
        raise BuildError(f"{image} has no provenance from Pinwheel.", fix)
    if only:
        known = {own_name(pin) for pins in found for pin in pins}
        if only not in known:
            raise InputError(f"{image} has no pin named {shorten(only)}.", suggest(only, known))
        found = [own for pins in found if (own := [pin for pin in pins if own_name(pin) == only])]
    distinct = {json.dumps(pins, sort_keys=True): pins for pins in found}
    return manifest.digest, [distinct[key] for key in sorted(distinct)]
