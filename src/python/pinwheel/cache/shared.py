"""A team's store, in one repository of any OCI registry.

A record is a small manifest, tagged by its kind and key. An image is tagged by its id, which
keeps the registry from collecting it.
"""

from __future__ import annotations

import calendar
import json
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pinwheel.cache.records import STORE_FORMAT, Kind, hashed, unwrapped, wrapped
from pinwheel.errors import (
    DamagedBlobError,
    InputError,
    RegistryFaultError,
    RegistryUnavailableError,
)
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.repository import EMPTY, EMPTY_BLOB, MANIFEST, Manifest, Repository

# Older stores have this tag. It is as one of `SharedStore.new_tag`.
LAST_BUILT = "last-built"

_RECORD, _DAMAGED = "pinwheel.record", "pinwheel.damaged"
_SECONDS_FOR_ONE_FAULT = 5
_CREATED, _TIME = "org.opencontainers.image.created", "%Y-%m-%dT%H:%M:%SZ"


def check_name(repository: str) -> names.Name:
    name = names.parse(repository)
    if name.tag or name.digest or name.is_local:
        cause = f"{repository} cannot hold the shared store."
        raise InputError(cause, "name a repository with no tag, as in registry.example.com/cache.")
    return name


def mentions(manifest: Manifest) -> tuple[set[str], float]:
    """A record's key and values, and when it was written. Nothing, if it is no sound record."""
    record = _record_in(manifest)
    try:
        texts = {item for item in (record["key"], *record["value"].values()) if type(item) is str}
        return texts, calendar.timegm(time.strptime(manifest.json["annotations"][_CREATED], _TIME))
    except (AttributeError, KeyError, TypeError, ValueError):
        return set(), 0


def _record_in(manifest: Manifest) -> dict[str, Any]:
    try:
        found = json.loads(manifest.json["annotations"][_RECORD])
    except (KeyError, TypeError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


class SharedStore:
    """With a `trusted` store, it is a scratch store, and also gives all that the other has.

    A writer copies what it reads there, which moves no layer, so all else can go by one repository.
    """

    def __init__(
        self, repository: str, access: Access | None = None, writes: bool = False, trusted: str = ""
    ) -> None:
        self.repository = Repository(check_name(repository), access, writes)
        self.trusted = SharedStore(trusted, access) if trusted else None
        self._writes = writes
        self._unreadable: set[str] = set()

    def manifest(self, tag: str) -> Manifest | None:
        hasty = self.repository.with_retry_timeout(_SECONDS_FOR_ONE_FAULT)
        try:
            return hasty.manifest(tag)
        except RegistryFaultError:
            # A registry answers 500 for one damaged manifest too, but then 404 for a new tag.
            self.repository.manifest(self.new_tag())
        except RegistryUnavailableError:
            return self.repository.manifest(tag)
        with suppress(RegistryFaultError):
            return self.repository.with_retry_timeout(0).manifest(tag)
        self._unreadable.add(tag)
        return None

    def image(self, image_id: str) -> Manifest | None:
        found = self.manifest(tag := self.image_tag(image_id))
        if not found and self.trusted and (theirs := self.trusted.image(image_id)):
            return self._adopted(self.trusted, theirs, tag)
        return found if found and found.stands_for(image_id) else None

    def damaged_blobs(self, image_id: str) -> list[str]:
        found = self.manifest(self.image_tag(image_id))
        return str((found.json.get("annotations") or {}).get(_DAMAGED, "")).split() if found else []

    def mark_damaged(self, image_id: str, blobs: Sequence[str]) -> None:
        """Takes the image's place, so that others build it and a writer pushes other bytes."""
        self.repository.put_blob(EMPTY, EMPTY_BLOB)
        kind, notes = "application/vnd.pinwheel.damage.v1", {_DAMAGED: " ".join(blobs)}
        mark = Manifest.of(
            MANIFEST, artifactType=kind, config=EMPTY, layers=[EMPTY], annotations=notes
        )
        self.repository.put_manifest(mark, self.image_tag(image_id))

    def is_unreadable(self, kind: Kind, key: str) -> bool:
        """Whether a `get` gave nothing, though the record may be there."""
        return _tag(kind, key) in self._unreadable

    def get(self, kind: Kind, key: str) -> dict[str, Any] | None:
        manifest = self.manifest(tag := _tag(kind, key))
        theirs = self.trusted and self.trusted.manifest(tag)
        # The newer one counts, so that the team's refresh reaches a scratch store that is kept.
        if (
            self.trusted
            and theirs
            and mentions(theirs)[1] > (mentions(manifest)[1] if manifest else 0)
        ):
            manifest = self._adopted(self.trusted, theirs, tag) or manifest
        return unwrapped(_record_in(manifest), kind, key) if manifest else None

    def _adopted(self, source: SharedStore, manifest: Manifest, tag: str = "") -> Manifest | None:
        """A manifest of another store, once a writer has it too. None if a part of it is gone."""
        if not self._writes:
            return manifest
        for entry in manifest.manifests:
            part = source.repository.manifest(entry["digest"])
            if not (part and self._adopted(source, part)):
                return None
        try:
            self.repository.copy_blobs(source.repository, manifest)
        except DamagedBlobError:
            return None
        self.repository.put_manifest(manifest, tag)
        return manifest

    def put(
        self,
        kind: Kind,
        key: str,
        value: dict[str, Any],
        file: Path | None = None,
        blobs: Sequence[Mapping[str, object]] = (),
    ) -> None:
        """A file goes along as a blob, which the value's `sha256` names.

        `blobs` describes others that the registry has, and must keep for the record's sake.
        """
        layer = EMPTY
        self.repository.put_blob(EMPTY, EMPTY_BLOB)
        if file:
            layer = {
                "mediaType": "application/octet-stream",
                "digest": f"sha256:{value['sha256']}",
                "size": file.stat().st_size,
            }
            with file.open("rb") as content:
                self.repository.put_blob(layer, content)
        notes = {
            _RECORD: json.dumps(wrapped(kind, key, value)),
            _CREATED: time.strftime(_TIME, time.gmtime()),
        }
        kind_of = f"application/vnd.pinwheel.record.v{STORE_FORMAT}"
        manifest = Manifest.of(
            MANIFEST, artifactType=kind_of, config=EMPTY, layers=[layer, *blobs], annotations=notes
        )
        self.repository.put_manifest(manifest, _tag(kind, key))

    def is_ours(self, tag: str) -> bool:
        return tag == LAST_BUILT or bool(
            re.fullmatch(r"(built|image|steps|v\d+-\w+)-[0-9a-f]{64}", tag)
        )

    def named(self, tag: str) -> str:
        return f"{self.repository.name.repository}:{tag}"

    def new_tag(self) -> str:
        """A tag that nobody else uses.

        BuildKit pushes only to a tag, and only one that nobody else uses tells the digest.
        """
        return f"built-{secrets.token_hex(32)}"

    def image_tag(self, image_id: str) -> str:
        return f"image-{image_id.partition(':')[2]}"

    def steps_name(self, dockerfile: str, node: str) -> str:
        """Where BuildKit keeps the results of a node's single steps."""
        return self.named(f"steps-{hashed(f'{dockerfile} {node}')}")


def _tag(kind: Kind, key: str) -> str:
    return f"v{STORE_FORMAT}-{kind}-{hashed(key)}"
