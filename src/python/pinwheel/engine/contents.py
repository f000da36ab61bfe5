"""Reading an image's files through BuildKit, wherever the image is."""

from __future__ import annotations

import hashlib
import io
import json
import subprocess
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pinwheel.dockerfile import words
from pinwheel.dockerfile.flags import join_fields
from pinwheel.dockerfile.normal import normal_flag
from pinwheel.dockerfile.patterns import has_wildcard
from pinwheel.engine.buildx import OneOutputError, Request, build, command, csv_field
from pinwheel.engine.client import Engine, Image
from pinwheel.engine.flag_values import parse_output
from pinwheel.engine.log import Log
from pinwheel.errors import BuildError
from pinwheel.graph.keys import digest
from pinwheel.graph.stage_groups import PathRead
from pinwheel.text import shorten

_END = bytes(1024)  # Of a tar archive.


class File(NamedTuple):
    """All that a COPY or a mount can see, with the time last."""

    name: str
    kind: str
    mode: int
    uid: int
    gid: int
    link: str
    major: int
    minor: int
    attributes: list[tuple[str, str]]
    content: str
    time: float

    @classmethod
    def of(cls, member: tarfile.TarInfo, content: str) -> File:
        return cls(
            *(member.name, member.type.decode(), member.mode, member.uid, member.gid),
            *(member.linkname, member.devmajor, member.devminor),
            sorted(item for item in member.pax_headers.items() if "xattr" in item[0]),
            content,
            member.mtime,
        )


class FilesHash:
    """The hash by which a consumer is keyed: of files in BuildKit's order, without their times."""

    def __init__(self) -> None:
        self._hasher = hashlib.sha256()

    def add(self, file: File) -> None:
        self._hasher.update(json.dumps(file[:-1]).encode())

    @property
    def value(self) -> str:
        return digest("files", self._hasher.hexdigest())


@contextmanager
def output_of(
    engine: Engine,
    dockerfile: str,
    scratch: Path,
    context: Path | None = None,
    flags: Sequence[str] = (),
) -> Iterator[tarfile.TarFile]:
    """A stream of the last stage's files. `docker export` would hide its /etc/hosts and /dev."""
    (scratch / "empty").mkdir(exist_ok=True)
    argv = [*command(engine, dockerfile, scratch), "--quiet", *flags]
    argv += ["--output=type=tar,dest=-", str(context or scratch / "empty")]
    errors = scratch / "errors"
    with errors.open("wb") as stderr:
        process = subprocess.Popen(
            argv, env=engine.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        )
    with process:
        assert process.stdout
        # A build that fails sends nothing, and neither does one with no files.
        stream = process.stdout if process.stdout.peek(1) else io.BytesIO(_END)  # type: ignore[attr-defined]
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
                yield tar
            process.stdout.read()
        except tarfile.TarError:
            process.kill()
    # A stream that was cut short can look whole, so only the exit status can be trusted.
    if process.returncode:
        raise BuildError(f"cannot read the files of an image: {_error_in(errors.read_bytes())}")


def platform_flags(engine: Engine, image: str) -> list[str]:
    """The --platform flag for a build that reads the image.

    The classic store finds one only for its own platform.
    """
    return [f"--platform={found.exact_platform}" for found in engine.images([image])]


def as_it_is(engine: Engine, image: str) -> tuple[str, list[str]]:
    """A Dockerfile and flags for a build whose files are the image's.

    FROM would set off its ONBUILD triggers, and a context in the place of a stage does not.
    """
    found = engine.image(image)
    flags = [f"--platform={found.exact_platform}"] if found else []
    if found and not found.triggers:
        return f"FROM {image}", flags
    return "FROM scratch AS image", [*flags, f"--build-context=image=docker-image://{image}"]


def folder_output(folder: Path) -> str:
    return _output("local", folder)


def _output(kind: str, destination: Path) -> str:
    return f"type={kind},{csv_field('dest', destination)}"


def export(engine: Engine, image: str, output: str, scratch: Path) -> None:
    """Writes out an image.

    `output` is a value of buildx's --output, which may name our own standard output.
    """
    (scratch / "empty").mkdir(exist_ok=True)
    dockerfile, flags = as_it_is(engine, image)
    argv = [*command(engine, dockerfile, scratch), "--quiet", *flags]
    argv += [f"--output={output}", str(scratch / "empty")]
    stdout = None if parse_output(output)["dest"] == "-" else subprocess.DEVNULL
    done = subprocess.run(argv, env=engine.env, stdout=stdout, stderr=subprocess.PIPE)
    if done.returncode:
        raise BuildError(f"cannot write the output: {_error_in(done.stderr)}")


def _error_in(output: bytes) -> str:
    """The lines from buildx's last `ERROR:` on, or else its last line."""
    text = output.decode(errors="replace").strip()
    _, marker, error = text.rpartition("ERROR: ")
    return shorten(" ".join(error.split()) if marker else text.rpartition("\n")[2], 400)


def files_of(engine: Engine, image: str, scratch: Path) -> Iterator[File]:
    dockerfile, flags = as_it_is(engine, image)
    return files_built(engine, dockerfile, scratch, flags)


def copied_from(
    engine: Engine, image: str, path: str, scratch: Path
) -> AbstractContextManager[tarfile.TarFile]:
    """A stream of what `COPY --from=image path /` gives."""
    pair = json.dumps([words.quote(f"/{path}"), "/"], ensure_ascii=False)
    dockerfile = f"FROM scratch\nCOPY --from={image} {pair}"
    return output_of(engine, dockerfile, scratch, flags=platform_flags(engine, image))


def _files_at(
    engine: Engine, image: str, scratch: Path, paths: Sequence[PathRead]
) -> Iterator[File]:
    """The files at some paths of an image.

    BuildKit does the copying, so links and wildcards mean what they mean to the real step.
    """
    # BuildKit would give an earlier copy of the same bytes, with other times or hard links.
    flags = ["--no-cache", *platform_flags(engine, image)]
    return files_built(engine, _copying(image, paths), scratch, flags)


def _copying(image: str, paths: Sequence[PathRead]) -> str:
    """A Dockerfile whose files are all that these reads can see."""
    stages, copies = [], []
    for number, read in enumerate(paths):
        source = words.quote(f"/{read.path}")
        places = [] if read.how == "copy into a folder" else [f"/{number}"]
        places += [f"/{number}-by-name/"] if has_wildcard(read.path) else []
        pairs = (json.dumps([source, place], ensure_ascii=False) for place in places)
        copies += [f"COPY --from={image} {pair}" for pair in pairs]
        if (
            read.how == "mount"
        ):  # It also shows the folder's own mode and owner, which no COPY does.
            fields = join_fields([f"from={image}", f"source={source}", "target=/dev/mounted"])
            mount = normal_flag("RUN", f"--mount={fields}", "\\")
            script = json.dumps(["/bin/sh", "-c", "stat -c '%a %u %g' /dev/mounted > /.status"])
            stages += [f"FROM {image} AS status-{number}", "USER 0:0"]
            stages += [f"RUN --network=none {mount} {script}"]
            copies.append(f"COPY --from=status-{number} /.status /{number}-status")
    return "\n".join([*stages, "FROM scratch", *copies])


def files_built(
    engine: Engine, dockerfile: str, scratch: Path, flags: Sequence[str] = ()
) -> Iterator[File]:
    with output_of(engine, dockerfile, scratch, flags=flags) as tar:
        yield from files_in(tar)


def files_hash(engine: Engine, image: str, scratch: Path, paths: Sequence[PathRead] = ()) -> str:
    """The hash of an image's files.

    Its layers cannot give that: they lack `user.*` attributes, which a consumer can see.
    """
    return hash_of(files_read(engine, image, scratch, paths))


def files_read(engine: Engine, image: str, scratch: Path, paths: Sequence[PathRead]) -> list[File]:
    """The files at the paths, or else all: a path may be missing, or the image have no `stat`."""
    with suppress(BuildError):
        if paths:
            return list(_files_at(engine, image, scratch, paths))
    return list(files_of(engine, image, scratch))


def build_and_hash(
    engine: Engine, request: Request, scratch: Path, log: Log
) -> tuple[Image, str | None]:
    """Builds an image, and gives its `files_hash` too where the same call of BuildKit can."""
    # Clamping ends in an error on Docker 26, which also cancels a second output.
    if engine.has_containerd_store and not request.clamps_times:
        archive = scratch / "files.tar"
        output = f"--output={_output('tar', archive)}"
        try:
            image = build(engine, replace(request, flags=[*request.flags, output]), scratch, log)
            return image, archive_hash(archive)
        except OneOutputError:
            pass
    return build(engine, request, scratch, log), None


def archive_hash(archive: Path) -> str | None:
    """The hash of the files in a tar archive, if it is whole.

    One that was cut between two files would read without an error.
    """
    with suppress(OSError, tarfile.TarError), tarfile.open(archive, mode="r:") as tar:
        found = hash_of(files_in(tar))
        with archive.open("rb") as file:
            file.seek(tar.offset)
            return found if file.read(len(_END) + 1) == _END else None
    return None


def files_in(tar: tarfile.TarFile) -> Iterator[File]:
    for member in tar:
        content = hashlib.sha256()
        if member.isreg() and (file := tar.extractfile(member)):
            while chunk := file.read(1 << 20):
                content.update(chunk)
        yield File.of(member, content.hexdigest())


def hash_of(files: Iterable[File]) -> str:
    found = FilesHash()
    for file in files:
        found.add(file)
    return found.value
