"""A Dockerfile, a context or a bake file that comes on standard input, as `-` says."""

from __future__ import annotations

import os
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pinwheel import disk
from pinwheel.errors import InputError, PinwheelError
from pinwheel.text import shorten
from pinwheel.workspace import spec_reader
from pinwheel.workspace.bake_targets import as_docker_finds_it
from pinwheel.workspace.spec_reader import BuildArguments

NAME = "(stdin)"


def with_dockerfile(given: BuildArguments) -> BuildArguments:
    """For `-f -`."""
    path = os.path.join(given.context or "", NAME)
    return replace(given, dockerfile=path, inline=sys.stdin.buffer.read())


@contextmanager
def with_context(given: BuildArguments) -> Iterator[BuildArguments]:
    """For `-` as the context: a tar archive, or else a Dockerfile that has no context.

    As in Docker, -f names a file in the archive, and the archive's .dockerignore is only a file.
    """
    if given.dockerfile == "-":
        cause = "standard input cannot hold both the Dockerfile and the context."
        raise InputError(cause, "give one of them as a path.")
    cache = spec_reader.settings_for(given, spec_reader.find_root(Path())).cache_dir
    disk.close_cache(cache)
    with disk.scratch_folder(cache / "tmp") as scratch:
        received, context, dockerfile = scratch / "received", scratch / "context", scratch / NAME
        context.mkdir()
        with received.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        if tarfile.is_tarfile(received):
            _unpack(received, context)
            inside = Path(
                as_docker_finds_it(str(context / (given.dockerfile or "Dockerfile").lstrip("/")))
            )
            if not (inside.is_file() and inside.resolve().is_relative_to(context.resolve())):
                raise InputError(
                    f"the archive has no {given.dockerfile or 'Dockerfile'}.",
                    "name it with -f.",
                    NAME,
                )
            shutil.copyfile(inside, dockerfile)
        elif given.dockerfile:
            raise InputError("it is no archive, and -f names a Dockerfile too.", "give one.", NAME)
        else:
            received.rename(dockerfile)
        Path(f"{dockerfile}.dockerignore").write_text("# Nothing.\n")
        try:
            yield replace(given, dockerfile=str(dockerfile), context=str(context), plain=True)
        except PinwheelError as error:
            error.file = NAME if error.file == str(dockerfile) else error.file
            raise


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            options = {"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}
            tar.extractall(folder, _checked(tar, folder.resolve()), **options)  # type: ignore[arg-type]
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"the archive is damaged: {error}.", "send it whole.", NAME) from None


def _checked(tar: tarfile.TarFile, folder: Path) -> Iterator[tarfile.TarInfo]:
    """Its members. Each is checked when those before it, and so their links, are in place."""
    for member in tar:
        if member.uid or member.gid:
            cause = (
                f"{shorten(member.name)} has an owner, which Docker would keep and Pinwheel cannot."
            )
            raise InputError(
                cause, "make the archive with --owner=0 --group=0, or give a folder.", NAME
            )
        paths = [member.name, member.linkname] if member.islnk() else [member.name]
        if not all((folder / path).resolve().is_relative_to(folder) for path in paths):
            cause = f"{shorten(member.name)} would be written outside the context."
            raise InputError(cause, "leave it out of the archive.", NAME)
        yield member
