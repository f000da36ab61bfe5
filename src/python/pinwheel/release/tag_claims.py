"""Setting a new tag so that, of two publishers who race for it, at most one reports success.

A registry has no compare-and-swap. So each writes its claim, checks that the tag is still free,
sets it, and reads the claim back, as in Lamport's fast mutual exclusion. The claim stays, since a
rival that has stalled learns from it whose image the tag must name. `expire` removes it.
"""

from __future__ import annotations

from pinwheel.errors import BuildError, ImmutableTagError
from pinwheel.oci import helper_tags
from pinwheel.oci.repository import EMPTY, EMPTY_BLOB, MANIFEST, Manifest, Repository

_IMAGE = "pinwheel.claim.image"


def set_new_tag(place: Repository, manifest: Manifest, tag: str) -> None:
    """The registry must have the manifest already."""
    own, name = _claim(manifest, tag), helper_tags.claim(tag)
    place.put_blob(EMPTY, EMPTY_BLOB)
    try:
        place.put_manifest(own, name)
    except ImmutableTagError:  # Such a registry itself lets only one of us have the tag.
        place.put_manifest(manifest, tag)
        return
    if place.digest(tag) in (None, manifest.digest):
        place.put_manifest(manifest, tag)
        last = place.manifest(name)
        if last and last.digest == own.digest:
            return
        # The rival may have reported success before our write, so the tag must be theirs.
        theirs = last and place.manifest((last.json.get("annotations") or {}).get(_IMAGE, tag))
        if theirs:
            place.put_manifest(theirs, tag)
    cause = f"another publisher is setting {place.name.repository}:{tag} to another image."
    raise BuildError(
        cause, "see which it names with `pinwheel inspect`, and release another version."
    )


def _claim(manifest: Manifest, tag: str) -> Manifest:
    notes = {_IMAGE: manifest.digest, "pinwheel.claim.tag": tag}
    kind = "application/vnd.pinwheel.claim"
    return Manifest.of(MANIFEST, artifactType=kind, config=EMPTY, layers=[EMPTY], annotations=notes)
