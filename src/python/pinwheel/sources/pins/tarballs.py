"""Archives and Python releases, by checksum."""

from __future__ import annotations

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

import zstandard

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.context.tree import TreeWriter
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins.download import download_mirrored, wrong_checksum
from pinwheel.sources.pins.package_index import Releases
from pinwheel.text import redact, shorten


def export(
    pin: Pin, remotes: Remotes, indexes: tuple[str, ...], scratch: Path, writer: TreeWriter
) -> None:
    """A wheel stays one file, which is what pip installs. Anything else is unpacked."""
    download = scratch / "download"
    if pin.kind == "archive":
        url, found = pin.location, download_mirrored(pin.location, download, pin, remotes)
        if found != pin.checksum:
            raise wrong_checksum(remotes.mirrored(url), found, pin)
    else:
        file = Releases(pin, remotes, indexes, scratch).download_locked(download)
        url = file.url
        if pin.wheel:
            download.rename(writer.path(file.name))
            return
    try:
        _expand_zstd(download)
        if tarfile.is_tarfile(download):
            untar(download, writer)
        else:
            _unzip(download, writer)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        RuntimeError,
        lzma.LZMAError,
        zlib.error,
        zstandard.ZstdError,
    ) as error:
        cause = f"{redact(url)} is not a whole tar or zip archive: {shorten(str(error))}."
        raise InputError(
            cause, "pin a .tar, .tar.gz, .tar.bz2, .tar.xz, .tar.zst or .zip.", pin.file
        ) from None


def _expand_zstd(archive: Path) -> None:
    """tarfile knows the other kinds of compression."""
    with archive.open("rb") as file:
        if file.read(4) != zstandard.FRAME_HEADER:
            return
    packed = archive.rename(archive.with_suffix(".zst"))
    with zstandard.open(packed) as source, archive.open("wb") as file:
        shutil.copyfileobj(source, file)


def _write(source: IO[bytes], path: Path, mode: int) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(source, file)
    path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)


def untar(archive: Path, writer: TreeWriter) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.issym():
                writer.link(member.name, member.linkname)
            elif member.isdir():
                writer.path(member.name).mkdir(exist_ok=True)
            elif content := tar.extractfile(member):
                _write(content, writer.path(member.name), member.mode)


def _unzip(archive: Path, writer: TreeWriter) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            mode = member.external_attr >> 16
            if stat.S_ISLNK(mode):
                writer.link(member.filename, os.fsdecode(zipped.read(member)))
            elif member.is_dir():
                writer.path(member.filename).mkdir(exist_ok=True)
            else:
                with zipped.open(member) as content:
                    _write(content, writer.path(member.filename), mode)
