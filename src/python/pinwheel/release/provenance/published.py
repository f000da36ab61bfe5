"""An image in a registry, and what its documents say. No layer is read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pinwheel.dockerfile.platforms import main_platform, normal_platform
from pinwheel.errors import BuildError, InputError, RegistryError, suggest
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.manifests import DOCKER_INDEX, INDEX
from pinwheel.oci.repository import Manifest, Repository
from pinwheel.release.provenance import attachments, cyclonedx, release_record, slsa
from pinwheel.release.provenance.release_record import ReleaseRecord


@dataclass(frozen=True)
class Published:
    repository: Repository
    digest: str
    tag: str = ""  # That it was asked for by.
    # What is attached to it, where the caller has a quicker way to learn that.
    known_entries: Sequence[dict[str, Any]] | None = None
    is_brief: bool = False  # Its records may then lack all but what a search needs.

    @classmethod
    def named(cls, image: str, access: Access | None = None) -> Published:
        repository = Repository(registry_name(image), access)
        if (digest := repository.digest(repository.name.reference)) is None:
            raise InputError(f"the registry has no image {image}.", "check the name and the tag.")
        tag = repository.name.tag or ("" if repository.name.digest else "latest")
        return cls(repository, digest, tag)

    @property
    def place(self) -> str:
        return f"{self.repository.name.repository}@{self.digest}"

    @cached_property
    def manifest(self) -> Manifest:
        if found := self.repository.manifest(self.digest):
            return found
        raise RegistryError(f"{self.place} is missing or damaged.", "publish it again.")

    @cached_property
    def config(self) -> dict[str, Any]:
        blobs = self.manifest.blobs
        with suppress(ValueError, TypeError):
            return dict(
                json.loads((blobs and self.repository.read_blob(blobs[0]["digest"])) or b"")
            )
        raise RegistryError(f"{self.place} has no configuration.", "check that it is an image.")

    @cached_property
    def entries(self) -> Sequence[dict[str, Any]]:
        known = self.known_entries
        return attachments.listed(self.repository, self.digest) if known is None else known

    @cached_property
    def platforms(self) -> dict[str, Published]:
        """The images of an index, without BuildKit's attestations. A single one is under "".

        Where several have one platform, as the releases of Windows do, the later ones are numbered.
        """
        found: dict[str, Published] = {}
        for entry in self._image_entries():
            own = entry.get("platform") or {}
            image = Published(self.repository, entry["digest"], self.tag)
            if own.get("os") != "unknown":
                name = _platform_in(own) if own else image.platform
                count = sum(one.partition(" ")[0] == name for one in found)
                found[f"{name} ({count + 1})" if count else name] = image
        return found or {"": self}

    @property
    def platform(self) -> str:
        """Of a single image."""
        return _platform_in(self.config)

    def _image_entries(self) -> Iterator[dict[str, Any]]:
        for entry in self.manifest.manifests:
            if entry.get("mediaType") in (INDEX, DOCKER_INDEX):
                yield from Published(self.repository, entry["digest"])._image_entries()
            else:
                yield entry

    def on(self, platform: str = "") -> Published:
        """The image for one platform: by default this machine's, or else the first."""
        if "" in self.platforms:
            return self
        wanted = normal_platform(platform) if platform else main_platform(self.platforms)
        if wanted not in self.platforms:
            raise InputError(f"{self.place} has no {wanted}.", suggest(wanted, self.platforms))
        return self.platforms[wanted]

    def documents(self, media_type: str) -> Iterator[bytes]:
        return attachments.documents_in(self.repository, self.entries, media_type, self.is_brief)

    @cached_property
    def every_record(self) -> list[ReleaseRecord]:
        """One for each publish that gave these bytes. That of an older Pinwheel has only pins."""
        read = (_parsed(data) for data in self.documents(release_record.MEDIA_TYPE))
        found = [record for whole in read if (record := ReleaseRecord.read(whole, self.digest))]
        statements = (e for e in self.entries if e.get("artifactType") == slsa.MEDIA_TYPE)
        if len({entry["digest"] for entry in statements}) > len({one.bill for one in found}):
            if self.is_brief:
                return replace(self, is_brief=False).every_record
            found += (r for r in self._from_statements() if all(r.pins != f.pins for f in found))
        return found

    @property
    def records(self) -> list[ReleaseRecord]:
        """The release records that were published under its tag, if any were; else all."""
        own = (r for r in self.every_record if any(n.endswith(f":{self.tag}") for n in r.names))
        return list(own) or self.every_record

    def bill(self, record: ReleaseRecord | None = None) -> bytes:
        is_named = record and re.fullmatch("sha256:[0-9a-f]{64}", record.bill)
        named = self.repository.read_blob(record.bill) if record and is_named else None
        if found := named or next(self.documents(cyclonedx.MEDIA_TYPE), None):
            return found
        fix = "publish it with Pinwheel, or copy it with `pinwheel promote`."
        raise BuildError(f"{self.place} has no bill of materials.", fix)

    def _from_statements(self) -> list[ReleaseRecord]:
        found = {}
        for data in self.documents(slsa.MEDIA_TYPE):
            pins = slsa.pins_in(data, self.digest)
            # From Docker's classic store, release 5fcd5df named an image by its configuration.
            for blob in self.manifest.blobs[:1] if pins is None else ():
                pins = slsa.pins_in(data, blob["digest"])
            if pins is not None:
                found[json.dumps(pins, sort_keys=True)] = ReleaseRecord(pins=pins)
        return [found[key] for key in sorted(found)]


def _platform_in(fields: Mapping[str, Any]) -> str:
    words = filter(None, map(fields.get, ("os", "architecture", "variant")))
    return normal_platform("/".join(words))


def registry_name(text: str) -> names.Name:
    name = names.parse(text)
    if name.is_local:
        raise InputError(f"{text} is in no registry.", "give the name that it was published as.")
    return name


def repository_name(text: str) -> names.Name:
    if (name := registry_name(text)).tag or name.digest:
        raise InputError(f"{text} is an image.", "give its repository, with no tag.")
    return name


def packages_in(bill: bytes) -> dict[str, list[str]]:
    """The versions of what the image holds, by names like `deb/libc6`."""
    found: dict[str, list[str]] = {}
    try:
        for item in json.loads(bill)["components"]:
            role, _, rest = item["bom-ref"].partition(" ")
            if role == "package" and item["scope"] == "required":
                found.setdefault(rest.partition(" ")[0], []).append(str(item.get("version", "")))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BuildError(
            "a bill of materials is not Pinwheel's.", "publish the image again."
        ) from None
    return found


def _parsed(data: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(data)
    return None
