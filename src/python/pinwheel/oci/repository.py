"""One repository of a registry: its manifests, blobs and tags.

The client is our own, since it must load beside Pants' pinned requirements, and resume an upload.
"""

from __future__ import annotations

import copy
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any, Callable
from urllib.parse import urlencode, urljoin, urlsplit

from pinwheel import http
from pinwheel.errors import (
    DamagedBlobError,
    ImmutableTagError,
    RegistryDeniedError,
    RegistryError,
    RegistryRefusedError,
)
from pinwheel.oci import blob_transfers
from pinwheel.oci.access import Access
from pinwheel.oci.manifests import (
    DOCKER_INDEX,
    DOCKER_MANIFEST,
    EMPTY,
    EMPTY_BLOB,
    INDEX,
    MANIFEST,
    SINGLE_MANIFESTS,
    Manifest,
    descriptor,
    digest_of,
    entry_for,
)
from pinwheel.oci.names import DOCKER_HUB, Name
from pinwheel.oci.transport import Transport

__all__ = [
    "BLOBS_AT_ONCE",
    "EMPTY",
    "EMPTY_BLOB",
    "INDEX",
    "MANIFEST",
    "Manifest",
    "Repository",
    "descriptor",
    "digest_of",
]

_ACCEPT = {"Accept": f"{MANIFEST}, {INDEX}, {DOCKER_MANIFEST}, {DOCKER_INDEX}"}
_LARGEST_MANIFEST = 4 << 20  # The most that a registry must accept.
_LARGEST_LIST = 64 << 20
BLOBS_AT_ONCE = 4
_RETRIES_BESIDE_RIVALS = 5
_PLACEHOLDER = Manifest.of(
    MANIFEST, artifactType="application/vnd.pinwheel.placeholder", config=EMPTY, layers=[EMPTY]
)


@dataclass(frozen=True)
class _Answer:
    status: int
    url: str
    headers: Mapping[str, str]
    data: bytes

    @property
    def location(self) -> str:
        return urljoin(self.url, self.headers.get("Location", ""))


class Repository:
    def __init__(self, name: Name, access: Access | None = None, writes: bool = False) -> None:
        """Opens a repository.

        With `writes`, it is created if need be, and never read from a mirror.
        """
        self.name, self.access, self._writes = name, access or Access(), writes
        # Quay creates a repository only when it is asked for a token that can push to it.
        scopes = [f"repository:{name.path}:pull,push"] if writes else []
        self._transport = Transport(name.registry, self.access, scopes)
        self._retry_timeout: float | None = None
        self._single: set[str] = set()  # The digests of manifests that are known to be no index.

    def with_retry_timeout(self, seconds: float) -> Repository:
        """The same, for a caller that has another way if the registry does not answer."""
        other = copy.copy(self)
        other._retry_timeout = seconds
        return other

    def ping(self) -> None:
        self._read("HEAD", "manifests/latest", _ACCEPT)

    def check_writable(self) -> None:
        """Starts an upload, and drops it."""
        place = self._start_upload()
        with suppress(RegistryError):
            self._request("DELETE", place)

    def digest(self, reference: str) -> str | None:
        """The digest of a tag's manifest.

        Docker Hub counts each GET against a quota, and no HEAD.
        """
        answer = self._read("HEAD", f"manifests/{reference}", _ACCEPT)
        if answer is None:
            return None
        named = answer.headers.get("Docker-Content-Digest", "")
        if re.fullmatch(r"sha256:[0-9a-f]{64}", named):
            if answer.headers.get("Content-Type", "").partition(";")[0] in SINGLE_MANIFESTS:
                self._single.add(named)
            return named
        found = self.manifest(reference)
        return found.digest if found else None

    def manifest(self, reference: str) -> Manifest | None:
        answer = self._read("GET", f"manifests/{reference}", _ACCEPT)
        if answer is None:
            return None
        found = Manifest(answer.headers.get("Content-Type", "").partition(";")[0], answer.data)
        try:
            is_sound = isinstance(found.json, dict) and reference in (found.digest, _tag(reference))
        except ValueError:
            is_sound = False
        return found if is_sound else None

    def entries_of(self, digest: str) -> list[dict[str, Any]]:
        """What an index holds. It reads nothing that a HEAD or an index has shown to be none."""
        manifest = None if digest in self._single else self.manifest(digest)
        entries = manifest.manifests if manifest else []
        self._single.update(e["digest"] for e in entries if e.get("mediaType") in SINGLE_MANIFESTS)
        return entries

    def image(self, reference: str, platform: str) -> Manifest | None:
        """An image's manifest; of an index, that for one platform."""
        found = self.manifest(reference)
        if entry := found and entry_for(found, platform):
            return self.manifest(entry)
        return found if found and found.blobs else None

    def put_manifest(self, manifest: Manifest, tag: str = "") -> bool:
        """Whether the registry itself lists it among the referrers of its subject."""
        try:
            return "OCI-Subject" in self._send_manifest(manifest, tag or manifest.digest).headers
        except RegistryRefusedError as error:
            # ECR answers TAG_INVALID, and Harbor 412.
            if not tag or not ("TAG_INVALID" in error.codes or error.status in (409, 412)):
                raise
            if self.digest(tag) == manifest.digest:
                return False
            cause = f"the registry will not move the tag {self.name.repository}:{tag}."
            raise ImmutableTagError(cause, "delete the tag, or make it mutable.") from None

    def delete_manifest(self, digest: str) -> None:
        try:
            self._request("DELETE", f"manifests/{digest}")
        except RegistryRefusedError as error:
            if error.status not in (405, 501) and "UNSUPPORTED" not in error.codes:
                raise
            cause = f"the registry {self.name.registry} does not let its clients delete."
            raise RegistryError(cause, "allow deletes, or use its own retention rules.") from None

    def delete_tag(self, tag: str) -> None:
        try:
            self._request("DELETE", f"manifests/{tag}")
        except RegistryRefusedError as error:
            cause = f"cannot delete the tag {self.name.repository}:{tag}: {error.cause}"
            fix = "check that the login may delete, or use the registry's own retention rules."
            raise RegistryError(cause, fix) from None

    def has_sound_blob(self, digest: str) -> bool:
        """Whether the blob's bytes are those that its digest names. It reads all of them."""
        with open(os.devnull, "wb") as nowhere:
            return self.download(digest, nowhere)

    def is_whole(self, manifest: Manifest) -> bool:
        """Whether each blob is there with its size. That says nothing of its bytes."""
        return all(self.has_blob(blob["digest"], blob["size"]) for blob in manifest.hosted_blobs)

    def has_blob(self, digest: str, size: int | None = None) -> bool:
        found = self._size_of(digest)
        return found is not None and (size is None or found in (0, size))

    def read_blob(self, digest: str) -> bytes | None:
        buffer = BytesIO()
        return buffer.getvalue() if self.download(digest, buffer) else None

    def download(self, digest: str, file: IO[bytes]) -> bool:
        """False if it is missing or damaged."""
        for mirror in self._mirrors:
            with suppress(RegistryError):
                if mirror.has_blob(digest):
                    return mirror.download(digest, file)
        hasher = hashlib.sha512() if digest.startswith("sha512:") else hashlib.sha256()
        with suppress(DamagedBlobError), closing(self._open(digest)) as blob:
            while data := blob.read(blob_transfers.BLOCK):
                hasher.update(data)
                file.write(data)
            return digest == f"{hasher.name}:{hasher.hexdigest()}"
        return False

    def put_blob(self, blob: Mapping[str, Any], content: bytes | IO[bytes]) -> None:
        """Uploads a blob unless it is there. `blob` is its descriptor."""
        if not self.has_blob(blob["digest"]):
            self._upload(blob, BytesIO(content) if isinstance(content, bytes) else content)

    def copy_blobs(
        self, source: Repository, manifest: Manifest, bases: Sequence[Repository] = ()
    ) -> dict[str, Repository]:
        """What `source` or one of `bases` has in this registry is mounted, and no byte moves.

        Returns, by digest, the repository that each mounted blob came from.
        """
        near = [one for one in (source, *bases) if one.name.registry == self.name.registry]
        return _mounted_blobs(manifest, partial(self._copy_blob, source, near))

    def put_blobs(
        self, manifest: Manifest, file_of: Callable[[str], Path], bases: Sequence[Repository] = ()
    ) -> dict[str, Repository]:
        """As `copy_blobs`, from files. `file_of` is asked only for a blob that must be sent."""
        near = [one for one in bases if one.name.registry == self.name.registry]

        def put(blob: Mapping[str, Any]) -> Repository | None:
            if self._has_whole(blob):
                return None
            origin = next((one for one in near if one._offers(blob["digest"])), None)
            if (place := self._mount(blob["digest"], origin) if origin else "") is None:
                return origin
            with file_of(blob["digest"]).open("rb") as content:
                self._upload(blob, content, place)
            return None

        return _mounted_blobs(manifest, put)

    def tags(self) -> list[str]:
        return self._list("tags/list?n=1000", "tags", "application/json") or []

    def referrers(self, digest: str) -> list[dict[str, Any]] | None:
        """The manifests whose subject it is. None if the registry lacks this API."""
        return self._list(f"referrers/{digest}", "manifests", INDEX, is_optional=True)

    def _send_manifest(self, manifest: Manifest, reference: str) -> _Answer:
        """Sends a manifest, and again if the registry misses a part of it that is there.

        Docker's registry misses a blob for a moment while another writer sends the same one.
        """
        headers = {"Content-Type": manifest.media_type}
        send = partial(self._write, "PUT", f"manifests/{reference}", headers, manifest.data)
        for _ in range(_RETRIES_BESIDE_RIVALS):
            try:
                return send()
            except RegistryRefusedError as error:
                if "MANIFEST_BLOB_UNKNOWN" not in error.codes:
                    raise
                entries = (self.digest(entry["digest"]) for entry in manifest.manifests)
                if not (self.is_whole(manifest) and all(entries)):
                    raise
        return send()

    def _copy_blob(
        self, source: Repository, near: Sequence[Repository], blob: Mapping[str, Any]
    ) -> Repository | None:
        """Returns the repository that the blob was mounted from, if it was."""
        digest = blob["digest"]
        if self._has_whole(blob):
            return None
        origin = next((one for one in near if one is source or one._offers(digest)), None)
        if (place := self._mount(digest, origin) if origin else "") is None:
            return origin
        try:
            with closing(source._open(digest, blob["size"])) as content:
                self._upload(blob, content, place)
        except RegistryRefusedError as error:
            if "DIGEST_INVALID" not in error.codes:
                raise
            raise blob_transfers.damaged(source._transport, digest, "damaged") from None
        return None

    def _has_whole(self, blob: Mapping[str, Any]) -> bool:
        """Whether a blob is here. One of another size is an error, since a push would keep it."""
        if (size := self._size_of(blob["digest"])) not in (None, 0, blob["size"]):
            raise blob_transfers.damaged(self._transport, blob["digest"], "damaged")
        return size is not None

    def _mount(self, digest: str, origin: Repository) -> str | None:
        """None if the blob is now here. Else where the registry wants it uploaded."""
        link = urlencode({"mount": digest, "from": origin.name.path})
        scope = f"repository:{origin.name.path}:pull"
        answer = self._write("POST", f"blobs/uploads/?{link}", {}, b"", scope)
        return None if answer.status == 201 else answer.location

    def _offers(self, digest: str) -> bool:
        with suppress(RegistryError):
            return self.with_retry_timeout(0).has_blob(digest)
        return False

    def _size_of(self, digest: str) -> int | None:
        """A blob's size. None if it is missing, and 0 if the registry does not say."""
        answer = self._read("HEAD", f"blobs/{digest}", _ACCEPT)
        if answer is None:
            return None
        size = answer.headers.get("Content-Length", "")
        return int(size) if size.isdecimal() else 0

    def _open(self, digest: str, size: int | None = None) -> blob_transfers.Download:
        return blob_transfers.Download(self._transport, f"{self.name.path}/blobs/{digest}", size)

    def _upload(
        self, blob: Mapping[str, Any], content: blob_transfers.Source, place: str = ""
    ) -> None:
        hasty = self.with_retry_timeout(0)  # The upload has a retry timeout of its own.
        is_there = partial(hasty.has_blob, blob["digest"])
        blob_transfers.Upload(self._transport, blob, content, hasty._start_upload, is_there).run(
            place
        )

    def _start_upload(self) -> str:
        return self._write("POST", "blobs/uploads/", {}, b"").location

    def _list(
        self, path: str, field: str, accept: str, is_optional: bool = False
    ) -> list[Any] | None:
        found: list[Any] = []
        seen: set[str] = set()
        while path:
            may_lack = is_optional and not seen
            try:
                answer = self._request("GET", path, {"Accept": accept}, most=_LARGEST_LIST)
            except RegistryRefusedError as error:
                if not may_lack or isinstance(error, RegistryDeniedError):
                    raise
                return None
            if answer is None and seen:
                raise self._transport.failure(f"it lost a page of its {field}")
            if answer is None or (
                may_lack and accept not in answer.headers.get("Content-Type", "")
            ):
                return None
            try:
                found += json.loads(answer.data).get(field) or []
            except (ValueError, AttributeError, TypeError):
                raise self._transport.failure(f"its list of {field} is not JSON") from None
            following = re.search(r'<([^>]+)>; *rel="?next', answer.headers.get("Link", ""))
            seen.add(answer.url)
            path = urljoin(answer.url, following[1]) if following else ""
            if path in seen:
                raise self._transport.failure(f"its pages of {field} run in a circle")
        return found

    @cached_property
    def _mirrors(self) -> list[Repository]:
        if self.name.registry != DOCKER_HUB or self._writes:
            return []
        urls = map(urlsplit, self.access.daemon().mirrors)
        names = (Name(url.netloc, f"{url.path}/{self.name.path}".lstrip("/")) for url in urls)
        return [Repository(name, replace(self.access, retry_timeout=0)) for name in names]

    def _read(self, method: str, path: str, headers: Mapping[str, str]) -> _Answer | None:
        for mirror in self._mirrors:
            with suppress(RegistryError):
                if answer := mirror._request(method, path, headers):
                    return answer
        # A registry may deny a repository that it lacks. To take that for "no such tag" could
        # overwrite a release, so a writer makes the repository exist and then asks again.
        creations: list[Callable[[], object]] = [
            partial(self._upload, EMPTY, BytesIO(EMPTY_BLOB)),
            partial(self.put_manifest, _PLACEHOLDER),
        ]
        for create in creations if self._writes and self._retry_timeout != 0 else ():
            with suppress(RegistryDeniedError):
                return self._request(method, path, headers)
            create()
        return self._request(method, path, headers)

    def _write(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, *scopes: str
    ) -> _Answer:
        answer = self._request(method, path, headers, body, scopes)
        if answer is None:
            raise self._transport.failure(f"it has no repository {self.name.path}")
        return answer

    def _request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        scopes: Sequence[str] = (),
        most: int = _LARGEST_MANIFEST,
    ) -> _Answer | None:
        is_whole = path.startswith(("/", "http://", "https://"))
        url = path if is_whole else f"{self.name.path}/{path}"

        def ask() -> _Answer | None:
            response = self._transport.send_once(method, url, headers, body, scopes)
            if response is None:
                return None
            try:
                with response:
                    data = response.read(most + 1)
            except http.LIBRARY_ERRORS as error:
                raise self._transport.lost_connection(error) from None
            if response.length_remaining and len(data) <= most:
                raise self._transport.unavailable("an answer was cut off")
            return _Answer(response.status, str(response.url), response.headers, data)

        return self._transport.with_retries(ask, self._retry_timeout)


def _mounted_blobs(
    manifest: Manifest, put: Callable[[Mapping[str, Any]], Repository | None]
) -> dict[str, Repository]:
    """Calls `put` for each blob, side by side. Gives what it says that each was mounted from."""
    distinct = {blob["digest"]: blob for blob in manifest.hosted_blobs}
    with ThreadPoolExecutor(BLOBS_AT_ONCE) as pool:
        origins = pool.map(put, distinct.values())
        return {digest: origin for digest, origin in zip(distinct, origins) if origin}


def _tag(reference: str) -> str:
    return "" if ":" in reference else reference
