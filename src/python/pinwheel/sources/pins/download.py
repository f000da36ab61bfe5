"""Downloading one file of a pin, or one page of a package index."""

from __future__ import annotations

import shutil
from dataclasses import replace
from email.message import Message
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import urllib3
from requests import Response
from requests.utils import get_netrc_auth

from pinwheel import http
from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.context.tree import file_sha256
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins.logins import with_encoded_login, without_login
from pinwheel.text import shorten


class NotFoundError(BuildError):
    """The server answered that it has no such file."""


class Answer(NamedTuple):
    url: str  # After redirects, and without a login.
    headers: Message


def download(url: str, into: Path, pin: Pin, remotes: Remotes) -> None:
    download_answer(url, into, pin, remotes)


def download_answer(
    url: str,
    into: Path,
    pin: Pin,
    remotes: Remotes,
    accept: str = "*/*",
    connections: urllib3.PoolManager | None = None,
) -> Answer:
    """Downloads a URL.

    With `connections`, a run of downloads spares a look-up and a handshake for each.
    """
    url = with_encoded_login(url, pin.file)

    def failure(cause: str, kind: type[BuildError] = BuildError) -> BuildError:
        cause = f"cannot download {shorten(url, 300)}: {shorten(cause, 200)}."
        return kind(cause, "check the URL and the network.", pin.file, pin.lines.get("url", 0))

    def login(asked: str) -> str:
        if parts.username is not None and http.same_origin(asked, plain):
            return http.basic(unquote(parts.username), unquote(parts.password or ""))
        return http.basic(*found) if (found := get_netrc_auth(asked)) else ""

    def save(response: Response) -> Answer:
        if response.status_code >= 300:
            kind = NotFoundError if response.status_code == 404 else BuildError
            raise failure(f"HTTP Error {response.status_code}: {response.reason}", kind)
        with into.open("wb") as file:
            shutil.copyfileobj(response.raw, file)
        headers = Message()
        for name in ("Content-Type", "Content-Encoding"):
            headers[name] = response.headers.get(name, "")
        return Answer(response.url, headers)

    try:
        parts = urlsplit(url)
        if parts.scheme == "file":
            shutil.copyfile(unquote(parts.path), into)
            return Answer(url, Message())
        plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        client = http.Client(login, remotes.timeout, remotes.attempts, remotes.pause)
        client = replace(client, connections=connections or client.connections)
        return client.get(plain, {"Accept": accept}, save)
    except (*http.LIBRARY_ERRORS, OSError, ValueError) as error:
        raise failure(http.cause_of(error)) from None


def download_mirrored(url: str, into: Path, pin: Pin, remotes: Remotes) -> str:
    """Returns the file's SHA-256."""
    url = remotes.mirrored(with_encoded_login(url, pin.file))
    download(Path(url).as_uri() if url.startswith("/") else url, into, pin, remotes)
    return file_sha256(into)


def wrong_checksum(url: str, found: str, pin: Pin) -> InputError:
    fix = "if you trust these bytes, set sha256 to the first; if not, the source was changed."
    if pin.kind == "python":
        fix = "if you edited the pin, delete sha256 and lock it again; else distrust the source."
    cause = f"{without_login(url, pin.file)} has the checksum {found}, not {pin.checksum}."
    return InputError(cause, fix, pin.file, pin.lines.get("sha256", 0))
