"""One repository of a registry: its manifests, blobs and tags."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import IO, Any
from urllib.parse import urlencode, urljoin

from urllib3 import HTTPResponse

from pinwheel import http
from pinwheel.oci.names import Name
from pinwheel.oci.transport import Transport

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"

_DOCKER = "application/vnd.docker.distribution.manifest"
_ACCEPT = {"Accept": f"{MANIFEST}, {INDEX}, {_DOCKER}.v2+json, {_DOCKER}.list.v2+json"}
_LARGEST_MANIFEST = 4 << 20  # The most that a registry must accept.


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def descriptor(media_type: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


# What an artifact has in place of a configuration.
EMPTY_BLOB = b"{}"
EMPTY = descriptor("application/vnd.oci.empty.v1+json", EMPTY_BLOB)


@dataclass(frozen=True)
class Manifest:
    media_type: str
    data: bytes

    @classmethod
    def of(cls, media_type: str, **fields: object) -> Manifest:
        whole = {"schemaVersion": 2, "mediaType": media_type, **fields}
        return cls(media_type, json.dumps(whole, sort_keys=True).encode())

    @property
    def digest(self) -> str:
        return digest_of(self.data)

    @cached_property
    def json(self) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.data)
        return found

    @property
    def blobs(self) -> list[dict[str, Any]]:
        """The configuration and the layers. An index has none."""
        return [*filter(None, [self.json.get("config")]), *(self.json.get("layers") or ())]

    @property
    def manifests(self) -> list[dict[str, Any]]:
        """The entries of an index."""
        return list(self.json.get("manifests") or ())


class Repository:
    def __init__(self, name: Name) -> None:
        self.name, self._transport = name, Transport(name.registry)

    def ping(self) -> None:
        self._exists("manifests/latest")

    def manifest(self, reference: str) -> Manifest | None:
        with self._request("GET", f"manifests/{reference}", _ACCEPT) as response:
            if response is None:
                return None
            data = response.read(_LARGEST_MANIFEST + 1)
            if response.length_remaining and len(data) <= _LARGEST_MANIFEST:
                raise self._transport.failure(f"the manifest {reference} was cut off")
            found = Manifest(response.headers.get("Content-Type", "").partition(";")[0], data)
        try:
            is_sound = isinstance(found.json, dict) and reference in (found.digest, _tag(reference))
        except ValueError:
            is_sound = False
        return found if is_sound else None

    def image(self, reference: str, platform: str) -> Manifest | None:
        """Of an index, the manifest for one platform."""
        found = self.manifest(reference)
        for entry in found.manifests if found else ():
            own = entry.get("platform", {})
            if f"{platform}/".startswith(f"{own.get('os')}/{own.get('architecture')}/"):
                return self.manifest(entry["digest"])
        return found if found and found.blobs else None

    def put_manifest(self, manifest: Manifest, tag: str = "") -> None:
        headers = {"Content-Type": manifest.media_type}
        self._write("PUT", f"manifests/{tag or manifest.digest}", headers, manifest.data)

    def delete_manifest(self, digest: str) -> None:
        with self._request("DELETE", f"manifests/{digest}"):
            pass

    def is_whole(self, manifest: Manifest) -> bool:
        return all(self.has_blob(blob["digest"]) for blob in manifest.blobs)

    def has_blob(self, digest: str) -> bool:
        return self._exists(f"blobs/{digest}")

    def read_blob(self, digest: str) -> bytes | None:
        buffer = BytesIO()
        return buffer.getvalue() if self.download(digest, buffer) else None

    def download(self, digest: str, file: IO[bytes]) -> bool:
        """False if it is missing or damaged."""
        hasher = hashlib.sha256()
        with self._request("GET", f"blobs/{digest}") as response:
            while response and (chunk := response.read(1 << 20)):
                hasher.update(chunk)
                file.write(chunk)
        return response is not None and digest == f"sha256:{hasher.hexdigest()}"

    def put_blob(self, blob: Mapping[str, Any], content: bytes | IO[bytes]) -> None:
        """`blob` is its descriptor."""
        if not self.has_blob(blob["digest"]):
            self._upload(self._write("POST", "blobs/uploads/", {}, b"")[1], blob, content)

    def copy_blobs(self, source: Repository, manifest: Manifest) -> None:
        """Within one registry they are linked, and no byte moves."""
        for blob in manifest.blobs:
            if self.has_blob(blob["digest"]):
                continue
            link = {"mount": blob["digest"], "from": source.name.path}
            query = f"?{urlencode(link)}" if source.name.registry == self.name.registry else ""
            scope = f"repository:{source.name.path}:pull"
            status, place = self._write("POST", f"blobs/uploads/{query}", {}, b"", scope)
            if status != 201:
                with source._request("GET", f"blobs/{blob['digest']}") as content:
                    # Short of its size, the upload would wait for the rest.
                    if content is None or content.length_remaining not in (None, blob["size"]):
                        raise source._transport.failure(f"it has lost {blob['digest']}")
                    self._upload(place, blob, content)

    def tags(self) -> list[str]:
        return self._list("tags/list?n=1000", "tags", "application/json") or []

    def referrers(self, digest: str) -> list[dict[str, Any]] | None:
        """The manifests whose subject it is. None if the registry lacks this API."""
        return self._list(f"referrers/{digest}", "manifests", INDEX)

    def _list(self, path: str, field: str, accept: str) -> list[Any] | None:
        found: list[Any] = []
        seen: set[str] = set()
        while path:
            with self._request("GET", path, {"Accept": accept}) as response:
                if response is None:
                    if seen:
                        raise self._transport.failure(f"it lost a page of its {field}")
                    return None
                try:
                    found += json.load(response).get(field) or []
                except (ValueError, AttributeError, TypeError):
                    raise self._transport.failure(f"its list of {field} is not JSON") from None
                following = re.search(r'<([^>]+)>; *rel="?next', response.headers.get("Link", ""))
            seen.add(page := str(response.url))
            path = urljoin(page, following[1]) if following else ""
            if path in seen:
                raise self._transport.failure(f"its pages of {field} run in a circle")
        return found

    def _upload(self, place: str, blob: Mapping[str, Any], content: Any) -> None:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob["size"])}
        url = f"{place}{'&' if '?' in place else '?'}{urlencode({'digest': blob['digest']})}"
        self._write("PUT", url, headers, content)

    def _exists(self, path: str) -> bool:
        with self._request("HEAD", path, _ACCEPT) as response:
            return response is not None

    def _write(
        self, method: str, path: str, headers: dict[str, str], body: Any, *scopes: str
    ) -> tuple[int, str]:
        with self._request(method, path, headers, body, scopes) as response:
            if response is None:
                raise self._transport.failure(f"it has no repository {self.name.path}")
            return response.status, response.headers.get("Location", "")

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | IO[bytes] | None = None,
        scopes: tuple[str, ...] = (),
    ) -> Iterator[HTTPResponse | None]:
        is_whole = path.startswith(("/", "http://", "https://"))
        url = path if is_whole else f"{self.name.path}/{path}"
        response = self._transport.send(method, url, headers, body, scopes)
        try:
            yield response
        except http.LIBRARY_ERRORS as error:
            raise self._transport.failure(http.cause_of(error)) from None
        finally:
            if response:
                response.close()


def _tag(reference: str) -> str:
    return "" if ":" in reference else reference
