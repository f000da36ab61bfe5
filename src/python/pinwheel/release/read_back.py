"""Reads what was pushed back from its registry, to prove that it can be pulled.

Nothing less does. A registry reports a damaged blob as present, mounts it into other repositories,
and may keep its damaged copy when it is sent a good one.
"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pinwheel import disk
from pinwheel.cache.records import hashed
from pinwheel.errors import DamagedBlobError
from pinwheel.oci import helper_tags
from pinwheel.oci.repository import BLOBS_AT_ONCE, Manifest, Repository
from pinwheel.release.provenance import attachments


class ReadBack:
    """Checks manifests and blobs against their digests, and reads no sound blob twice in a run.

    The jobs of a run are processes, which share what they found through files in `notes`. Nothing
    counts from an earlier run, since a blob can be damaged at any time.
    """

    def __init__(self, notes: Path | None = None, run: str = "") -> None:
        self._notes, self._run = notes if run else None, run
        self._sound: set[str] = set()  # Each as REPOSITORY@DIGEST.
        self._mounted_from: dict[str, str] = {}

    def note_mounts(self, place: Repository, origins: Mapping[str, Repository]) -> None:
        """A mounted blob is its origin's own copy, so one reading serves for both."""
        for digest, origin in origins.items():
            self._mounted_from[_name(place, digest)] = _name(origin, digest)

    def damaged_blobs(self, place: Repository, manifest: Manifest) -> list[str]:
        """The digests of the manifest's blobs that are missing, or have other bytes."""
        digests = list(dict.fromkeys(blob["digest"] for blob in manifest.hosted_blobs))
        with ThreadPoolExecutor(BLOBS_AT_ONCE) as pool:
            verdicts = list(pool.map(partial(self._is_sound, place), digests))
        return [digest for digest, is_sound in zip(digests, verdicts) if not is_sound]

    def require_manifest(self, place: Repository, digest: str) -> Manifest:
        """Raises unless the registry serves the manifest and its own blobs."""
        manifest = place.manifest(digest)
        if manifest is None:
            raise _unpullable(place, digest, damaged=digest)
        if damaged := self.damaged_blobs(place, manifest):
            raise _unpullable(place, digest, damaged=damaged[0])
        return manifest

    def require_all_of(self, place: Repository, digest: str) -> None:
        """The same for an image or an index, with its entries, documents and signatures."""
        pending = [digest]
        for current in pending:
            manifest = self.require_manifest(place, current)
            entries = (*manifest.manifests, *attachments.listed(place, current))
            found = [entry["digest"] for entry in entries]
            if "subject" not in manifest.json:
                tags = (helper_tags.beside(current, end) for end in helper_tags.COSIGN_SUFFIXES)
                found += filter(None, map(place.digest, tags))
            pending += [one for one in dict.fromkeys(found) if one not in pending]

    def _is_sound(self, place: Repository, digest: str) -> bool:
        name = _name(place, digest)
        origin = self._mounted_from.get(name, name)
        if self._notes is None:
            return self._read_unless_known(place, digest, names={name, origin})
        # A second job waits here for the first one's answer, and spares the reading.
        with disk.locked(self._notes / f"{hashed(digest)}.lock"):
            return self._read_unless_known(place, digest, names={name, origin})

    def _read_unless_known(self, place: Repository, digest: str, names: set[str]) -> bool:
        if not any(map(self._is_known, names)) and not place.has_sound_blob(digest):
            return False
        self._sound.update(names)
        if self._notes:
            for name in names:
                disk.write_atomically(self._notes / hashed(name), self._run.encode())
        return True

    def _is_known(self, name: str) -> bool:
        note = self._notes and self._notes / hashed(name)
        return name in self._sound or bool(note and note.exists() and note.read_text() == self._run)


def _name(place: Repository, digest: str) -> str:
    return f"{place.name.repository}@{digest}"


def _unpullable(place: Repository, manifest: str, damaged: str) -> DamagedBlobError:
    how, fix = "damaged", "delete that blob, run the registry's garbage collection, and push again."
    if damaged != manifest and not place.has_blob(damaged):
        how, fix = "lost", "push again."
    cause = f"{_name(place, manifest)} cannot be pulled: the registry has {how} {damaged}."
    error = DamagedBlobError(cause, fix)
    error.digest, error.registry = damaged, place.name.registry
    return error
