"""OCI layouts: images as a folder of blobs, or as a tar archive of that folder."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from pinwheel.errors import InputError
from pinwheel.oci.manifests import INDEX, MANIFEST, Manifest, digest_of, entry_for

# The annotations of an entry of index.json that hold its whole name, and its tag.
NAME, TAG = "io.containerd.image.name", "org.opencontainers.image.ref.name"

_FIX = "write it again, as with `--output type=oci,tar=false`."


class Blob(NamedTuple):
    digest: str
    size: int
    chunks: Iterable[bytes]

    @classmethod
    def of(cls, data: bytes) -> Blob:
        return cls(digest_of(data), len(data), [data])

    @classmethod
    def in_file(cls, descriptor: Mapping[str, Any], file_of: Callable[[str], Path]) -> Blob:
        """`file_of` is asked for the file of its digest only when its turn comes."""

        def chunks() -> Iterator[bytes]:
            with file_of(descriptor["digest"]).open("rb") as file:
                yield from iter(lambda: file.read(1 << 20), b"")

        return cls(descriptor["digest"], descriptor["size"], chunks())


class ImageFiles(NamedTuple):
    """An image as its manifest and its blobs."""

    manifest: Manifest
    file_of: Callable[[str], Path]  # It gives the blob of a digest, and may have to fetch it.

    @property
    def blobs(self) -> list[Blob]:
        """The manifest too."""
        own = (Blob.in_file(one, self.file_of) for one in self.manifest.blobs)
        return [Blob.of(self.manifest.data), *own]


def blob_path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def files_of(
    entries: Sequence[Mapping[str, Any]], blobs: Iterable[Blob], for_docker: Sequence[object] = ()
) -> dict[str, Blob]:
    """A layout's files, by path. Its index is last, so that one that is cut short names no image.

    `for_docker` has the results of `docker_entry`, which Docker's classic store needs to load it.
    """
    files = {blob_path(blob.digest): blob for blob in blobs}
    files["oci-layout"] = Blob.of(b'{"imageLayoutVersion":"1.0.0"}')
    if for_docker:
        files["manifest.json"] = Blob.of(json.dumps(for_docker).encode())
    return {**files, "index.json": Blob.of(Manifest.of(INDEX, manifests=entries).data)}


def docker_entry(manifest: Manifest, names: Sequence[str]) -> object:
    config, *layers = (blob_path(blob["digest"]) for blob in manifest.blobs)
    return {"Config": config, "RepoTags": list(names) or None, "Layers": layers}


def as_archive(files: Mapping[str, Blob]) -> Iterator[bytes]:
    for name, blob in files.items():
        member = tarfile.TarInfo(name)
        member.size = blob.size
        yield member.tobuf()
        yield from blob.chunks
        yield bytes(-blob.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def entries_in(index: bytes, folder: Path) -> list[dict[str, Any]]:
    """The entries of a folder's index.json."""
    try:
        entries = Manifest(INDEX, index).manifests
        if all(re.fullmatch("sha256:[0-9a-f]{64}", entry["digest"]) for entry in entries):
            return entries
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise InputError("this is not the index of an OCI layout.", _FIX, str(folder / "index.json"))


def image_in(folder: Path, digest: str, platform: str) -> ImageFiles:
    """The image of a digest. Of an index, that for the platform."""

    def file_of(blob: str) -> Path:
        if not (re.fullmatch(r"\w+:\w+", blob) and (folder / blob_path(blob)).is_file()):
            raise InputError(f"the layout lacks the blob {blob}.", _FIX, str(folder))
        return folder / blob_path(blob)

    data = file_of(digest).read_bytes()
    if digest_of(data) != digest:
        raise InputError(f"the layout's blob {digest} is damaged.", _FIX, str(folder))
    found = Manifest(json.loads(data).get("mediaType", MANIFEST), data)
    if found.blobs:
        return ImageFiles(found, file_of)
    if not (entry := entry_for(found, platform)):
        raise InputError(
            f"the layout has no image for {platform}.", "build it for that.", str(folder)
        )
    return image_in(folder, entry, platform)
