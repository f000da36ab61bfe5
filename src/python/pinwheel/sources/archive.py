"""Archives and Python source releases, by checksum."""

from __future__ import annotations

import base64
import http.client
import os
import shutil
import stat
import tarfile
import urllib.request
import zipfile
import zlib
from html.parser import HTMLParser
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename
from packaging.version import Version

from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git import Remotes
from pinwheel.sources.tree import TreeWriter, file_sha256
from pinwheel.text import redact, shorten


def export(
    pin: Pin, remotes: Remotes, indexes: tuple[str, ...], scratch: Path, writer: TreeWriter
) -> None:
    download = scratch / "download"
    url = pin.location if pin.kind == "archive" else _sdist_url(pin, remotes, indexes, download)
    url = remotes.mirrored(url)
    _download(Path(url).as_uri() if url.startswith("/") else url, download, pin, remotes)
    found = file_sha256(download)
    if found != pin.checksum:
        raise InputError(
            f"{redact(url)} has the checksum {found}, not {pin.checksum}.",
            "if you trust these bytes, set sha256 to the first; if not, the source was changed.",
            pin.file,
            pin.lines.get("sha256", 0),
        )
    try:
        if tarfile.is_tarfile(download):
            _untar(download, writer)
        else:
            _unzip(download, writer)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        RuntimeError,
        zlib.error,
    ) as error:
        cause = f"{redact(url)} is not a whole tar or zip archive: {shorten(str(error))}."
        raise InputError(
            cause, "pin a .tar, .tar.gz, .tar.bz2, .tar.xz or .zip.", pin.file
        ) from None


def _download(url: str, into: Path, pin: Pin, remotes: Remotes) -> None:
    for _ in remotes.tries():
        try:
            return _download_once(url, into, remotes.timeout)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = f"cannot download {shorten(url, 300)}: {shorten(str(error), 200)}."
            if not url.startswith("http") or not _is_transient(error):
                break
    raise BuildError(cause, "check the URL and the network.", pin.file, pin.lines.get("url", 0))


def _is_transient(error: Exception) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    return not isinstance(error, (ValueError, http.client.InvalidURL))


def _download_once(url: str, into: Path, timeout: float) -> None:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if login:
        token = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    with urllib.request.urlopen(request, timeout=timeout) as response:
        _write(response, into, 0o644)
        if getattr(response, "length", 0):  # Read in pieces, a cut response just ends.
            raise ConnectionError("the connection closed before the end")


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [value for name, value in attrs if (tag, name) == ("a", "href") and value]


def _sdist_url(pin: Pin, remotes: Remotes, indexes: tuple[str, ...], scratch: Path) -> str:
    failure: BuildError | None = None
    for index in indexes:
        page = f"{index.rstrip('/')}/{canonicalize_name(pin.location)}/"
        try:
            _download(page, scratch, pin, remotes)
        except BuildError as error:
            failure = error
            continue
        links = _Links()
        links.feed(scratch.read_text(errors="replace"))
        urls = [urljoin(page, link) for link in links.found if _is_release(link, pin.ref)]
        if urls:
            return max(urls, key=lambda url: pin.checksum in url).partition("#")[0]
    raise failure or InputError(
        f"no Python index has a source release of {pin.location} {pin.ref}.",
        "check the version, and [python-repos].indexes.",
        pin.file,
        pin.lines.get("version", 0),
    )


def _is_release(link: str, version: str) -> bool:
    name = unquote(urlsplit(link).path.rpartition("/")[2])
    try:
        return parse_sdist_filename(name)[1] == Version(version)
    except (InvalidSdistFilename, ValueError):
        return False


def _write(source: IO[bytes], path: Path, mode: int) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(source, file)
    path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)


def _untar(archive: Path, writer: TreeWriter) -> None:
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
