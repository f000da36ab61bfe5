"""The files of a build's last stage as one stream, which is split among those who read it."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Callable, TypeVar

from pinwheel.engine import buildx
from pinwheel.engine.client import Engine, Image
from pinwheel.engine.contents import File, FilesHash, as_it_is
from pinwheel.engine.log import Log
from pinwheel.engine.render import Rendered
from pinwheel.errors import BuildError
from pinwheel.oci.frames import FRAME_BYTES
from pinwheel.oci.layers import Layer, LayerWriter, add_entry

_T = TypeVar("_T")
# The entries of a stream. Their content is read from its archive as each comes.
Entries = Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]


class NotALayerError(BuildError):
    """Files that a layer cannot hold as they are."""


def build_to_stream(
    engine: Engine,
    read: Callable[[Entries], _T],
    exact_times: bool,
    request: buildx.Request,
    scratch: Path,
    log: Log,
) -> _T:
    """Runs the build, and gives what `read` makes of its last stage's files.

    BuildKit's stream rounds each time to the nearest second, where its layers cut the fraction off.
    Python would then take half of all its bytecode for stale. For `exact_times`, the same call also
    writes those layers, which costs about as much again.
    """
    request = request.without_epoch()  # Or every file of the stream would have that time.
    if exact_times:
        return _with_exact_times(engine, read, request, scratch, log)
    answers: list[_T] = []

    def consume(stream: IO[bytes]) -> None:
        answers.clear()
        # A build that fails sends nothing, or a part. Only its exit status can be trusted.
        with suppress(tarfile.TarError):
            answers.append(read(_entries_in(stream)))

    buildx.run(engine, request, "type=tar,dest=-", scratch, log, consume=consume)
    if not answers:
        raise BuildError(f"BuildKit sent only a part of {request.node}.", "run again.")
    return answers[0]


def image_to_stream(
    engine: Engine,
    read: Callable[[Entries], _T],
    exact_times: bool,
    image: Image,
    scratch: Path,
    log: Log,
) -> _T:
    """As `build_to_stream`, for the files of an image."""
    (context := scratch / "empty").mkdir(exist_ok=True)
    line, flags = as_it_is(engine, image.name)
    flags = [flag for flag in flags if not flag.startswith("--platform")]
    text = Rendered([line], [(image.name, 0)])
    request = buildx.Request("", image.name, text, image.platform, context, flags=flags)
    return build_to_stream(engine, read, exact_times, request, scratch, log)


def _with_exact_times(
    engine: Engine, read: Callable[[Entries], _T], request: buildx.Request, scratch: Path, log: Log
) -> _T:
    files, image = scratch / "files.tar", scratch / "image.tar"
    uncompressed = "compression=uncompressed,force-compression=true"
    second = f"--output=type=oci,{buildx.csv_field('dest', image)},{uncompressed}"
    request = replace(request, flags=[*request.flags, second])
    buildx.run(engine, request, f"type=tar,{buildx.csv_field('dest', files)}", scratch, log)
    try:
        times = _times_in(image)
        image.unlink()
        with files.open("rb") as stream:
            return read(_with_times(_entries_in(stream), times))
    except tarfile.TarError:
        raise BuildError(f"BuildKit sent only a part of {request.node}.", "run again.") from None
    finally:
        files.unlink(missing_ok=True)


def _times_in(image: Path) -> dict[str, int]:
    """The time of each file by its path, from the headers of an image's layers."""
    times: dict[str, int] = {}
    with tarfile.open(image, "r:") as layout:

        def opened(name: str) -> IO[bytes]:
            file = layout.extractfile(name.replace("sha256:", "blobs/sha256/"))
            assert file
            return file

        manifest = json.load(opened(json.load(opened("index.json"))["manifests"][0]["digest"]))
        for layer in manifest.get("layers") or ():
            with tarfile.open(fileobj=opened(layer["digest"]), mode="r:", encoding="utf-8") as tar:
                times.update((member.name, int(member.mtime)) for member in _members(tar))
    return times


def _with_times(entries: Entries, times: Mapping[str, int]) -> Entries:
    for member, content in entries:
        member.mtime = times.get(member.name, member.mtime)
        yield member, content


def _entries_in(stream: IO[bytes]) -> Entries:
    assert isinstance(stream, io.BufferedReader)
    if stream.peek(1):  # A stage with no files sends nothing.
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, encoding="utf-8") as tar:
            yield from entries_of(tar)


def entries_of(tar: tarfile.TarFile) -> Entries:
    for member in _members(tar):
        yield member, _content(tar, member)
    # tarfile has read the first of the two empty blocks at the end, or has met a cut in silence.
    if not tar.fileobj or tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("unexpected end of data")


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # Or it would keep them all.
        yield member


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    assert tar.fileobj
    left = member.size if member.isreg() else 0
    while left:
        size = min(left, FRAME_BYTES)
        if len(piece := tar.fileobj.read(size)) < size:
            raise tarfile.ReadError("unexpected end of data")
        left -= size
        yield piece


class Part:
    """What is made of one stage's files: their hash, and a layer by each of the writers."""

    def __init__(self, writers: Sequence[LayerWriter]) -> None:
        self.writers, self.files = writers, FilesHash()
        self.has_whiteout_names = False
        self._layers: list[Layer] | None = None

    def add(self, member: tarfile.TarInfo, content: Iterator[bytes]) -> None:
        self.has_whiteout_names |= "/.wh." in f"/{member.name}"
        hasher = hashlib.sha256()

        def hashed() -> Iterator[bytes]:
            for piece in content:
                hasher.update(piece)
                yield piece

        add_entry(self.writers, member, hashed())
        self.files.add(File.of(member, hasher.hexdigest()))

    def layers(self) -> list[Layer]:
        """Finishes the layers, and gives them. It takes no more files after this."""
        if self._layers is None:
            self._layers = [writer.close() for writer in self.writers]
        return self._layers


def split(entries: Entries, folder: str, parts: Sequence[Part]) -> None:
    """The stream's root is the first part. Each other is in `folder`, under its own number."""

    def place_of(path: str) -> tuple[int, str]:
        top, number, inner = (*path.split("/", 2), "", "")[:3]
        return (int(number or 0), inner) if top == folder else (0, path)

    last = 0
    for member, content in entries:
        number, member.name = place_of(member.name)
        if not member.name:  # The folder of a part, or of all parts.
            continue
        if member.islnk():
            its_number, member.linkname = place_of(member.linkname)
            if its_number != number:
                raise NotALayerError(f"{member.name} is a hard link to a file of another stage.")
        if last not in (0, number):  # The stream is sorted, so that part is whole.
            parts[last].layers()
        last = number
        parts[number].add(member, content)
