"""Gives the engine images whose manifests Pinwheel wrote, with just the blobs that it lacks."""

from __future__ import annotations

import json
import subprocess
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pinwheel.engine import api
from pinwheel.engine.client import Engine, stored_name
from pinwheel.errors import BuildError
from pinwheel.oci.manifests import Manifest, descriptor, digest_of
from pinwheel.text import shorten


class Blob(NamedTuple):
    digest: str
    size: int
    chunks: Iterable[bytes]

    @classmethod
    def of(cls, data: bytes) -> Blob:
        return cls(digest_of(data), len(data), [data])


def load(engine: Engine, manifests: Sequence[Manifest], blobs: Iterable[Blob]) -> None:
    """Loads images into the engine.

    Each image gets its stored name. It needs the containerd image store. Docker 28 says nothing if
    a blob is neither given nor there, so the caller must be sure.
    """
    archive = _archive(manifests, blobs)
    if socket := api.socket_of(engine.env):
        answer = api.ask(socket, "POST", "/images/load", archive, quiet="1")
        said, has_failed = (answer or b"").decode(errors="replace"), answer is None
    else:
        said, has_failed = _through_command(engine, archive)
    if has_failed or '"errorDetail"' in said or "Error unpacking" in said:
        raise BuildError(f"the engine could not load an image: {shorten(said, 400)}", "run again.")


def _through_command(engine: Engine, archive: Iterable[bytes]) -> tuple[str, bool]:
    argv, pipe = [engine.docker, "load", "--quiet"], subprocess.PIPE
    with subprocess.Popen(
        argv, env=engine.env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdin
        try:
            with suppress(BrokenPipeError):
                process.stdin.writelines(archive)
        except BaseException:
            process.kill()
            raise
        said = process.communicate()[0].decode(errors="replace")
    return said, bool(process.returncode)


def _archive(manifests: Sequence[Manifest], blobs: Iterable[Blob]) -> Iterator[bytes]:
    """An OCI layout. Its index comes last, so that one that is cut short names no image."""
    every = (*(Blob.of(manifest.data) for manifest in manifests), *blobs)
    for blob in {blob.digest: blob for blob in every}.values():
        yield from _entry(f"blobs/{blob.digest.replace(':', '/')}", blob)
    entries = [
        {
            **descriptor(manifest.media_type, manifest.data),
            "annotations": {"io.containerd.image.name": stored_name(manifest.digest)},
        }
        for manifest in manifests
    ]
    index = json.dumps({"schemaVersion": 2, "manifests": entries})
    yield from _entry("oci-layout", Blob.of(b'{"imageLayoutVersion":"1.0.0"}'))
    yield from _entry("index.json", Blob.of(index.encode()))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _entry(name: str, blob: Blob) -> Iterator[bytes]:
    member = tarfile.TarInfo(name)
    member.size = blob.size
    yield member.tobuf()
    yield from blob.chunks
    yield bytes(-blob.size % tarfile.BLOCKSIZE)
