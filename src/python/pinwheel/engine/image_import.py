"""Gives the engine images whose manifests Pinwheel wrote, with just the blobs that it lacks."""

from __future__ import annotations

import subprocess
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pinwheel.engine import api
from pinwheel.engine.client import Engine, stored_name
from pinwheel.engine.images import WORKING_PREFIX
from pinwheel.errors import BuildError
from pinwheel.oci import layouts
from pinwheel.oci.layouts import Blob, ImageFiles
from pinwheel.oci.manifests import Manifest
from pinwheel.text import shorten


def load(engine: Engine, manifests: Sequence[Manifest], blobs: Iterable[Blob]) -> None:
    """Loads images into the engine.

    Each image gets its stored name. It needs the containerd image store. Docker 28 says nothing if
    a blob is neither given nor there, so the caller must be sure.
    """
    entries = [_named(manifest, stored_name(manifest.digest)) for manifest in manifests]
    every = (*(Blob.of(manifest.data) for manifest in manifests), *blobs)
    _send(engine, layouts.as_archive(layouts.files_of(entries, every)))


def load_whole(engine: Engine, image: ImageFiles, name: str) -> None:
    """Loads an image with all its blobs, into either kind of store."""
    entry, for_docker = _named(image.manifest, name), layouts.docker_entry(image.manifest, [name])
    _send(engine, layouts.as_archive(layouts.files_of([entry], image.blobs, [for_docker])))


def add_blobs(engine: Engine, manifest: Manifest, blobs: Iterable[Blob]) -> None:
    """Gives the engine blobs of an image that it has already."""
    name = WORKING_PREFIX + uuid.uuid4().hex
    files = layouts.files_of([_named(manifest, name)], [Blob.of(manifest.data), *blobs])
    try:
        _send(engine, layouts.as_archive(files))
    finally:
        engine.untag(name)


def _named(manifest: Manifest, name: str) -> dict[str, object]:
    return {**manifest.descriptor, "annotations": {layouts.NAME: name}}


def _send(engine: Engine, archive: Iterable[bytes]) -> None:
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
