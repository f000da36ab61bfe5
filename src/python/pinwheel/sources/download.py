"""Downloading one file of a pin, or one page of a package index."""

from __future__ import annotations

import base64
import http.client
import shutil
import urllib.request
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.redirects import Redirects
from pinwheel.sources.git import Remotes
from pinwheel.sources.tree import file_sha256
from pinwheel.text import redact, shorten


class NotFoundError(BuildError):
    """The server answered that it has no such file."""


def download(url: str, into: Path, pin: Pin, remotes: Remotes) -> None:
    kind = BuildError
    for _ in remotes.tries():
        try:
            return _download_once(url, into, remotes.timeout)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = f"cannot download {shorten(url, 300)}: {shorten(str(error), 200)}."
            if isinstance(error, HTTPError) and error.code == http.client.NOT_FOUND:
                kind = NotFoundError
            if not url.startswith("http") or not _is_transient(error):
                break
    raise kind(cause, "check the URL and the network.", pin.file, pin.lines.get("url", 0))


def download_mirrored(url: str, into: Path, pin: Pin, remotes: Remotes) -> str:
    """Returns the file's SHA-256."""
    url = remotes.mirrored(url)
    download(Path(url).as_uri() if url.startswith("/") else url, into, pin, remotes)
    return file_sha256(into)


def wrong_checksum(url: str, found: str, pin: Pin) -> InputError:
    fix = "if you trust these bytes, set sha256 to the first; if not, the source was changed."
    if pin.kind == "python":
        fix = "if you edited the pin, delete sha256 and lock it again; else distrust the source."
    cause = f"{redact(url)} has the checksum {found}, not {pin.checksum}."
    return InputError(cause, fix, pin.file, pin.lines.get("sha256", 0))


def _is_transient(error: Exception) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    return not isinstance(error, (ValueError, http.client.InvalidURL))


def _download_once(url: str, into: Path, timeout: float) -> None:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    # Some servers refuse Python's own name, or pick a page's format by what is accepted.
    headers = {"User-Agent": "pinwheel", "Accept": "text/html" if url.endswith("/") else "*/*"}
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers=headers)
    if login:
        token = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    opener = urllib.request.build_opener(Redirects())
    with opener.open(request, timeout=timeout) as response, into.open("wb") as file:
        shutil.copyfileobj(response, file)
        if getattr(response, "length", 0):  # Read in pieces, a cut response just ends.
            raise ConnectionError("the connection closed before the end")
