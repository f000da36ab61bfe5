"""Downloading one file of a pin, or one page of a package index."""

from __future__ import annotations

import base64
import http.client
import netrc
import os
import shutil
import string
import urllib.request
from contextlib import suppress
from email.message import Message
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit

from pinwheel.context.tree import file_sha256
from pinwheel.errors import BuildError, InputError
from pinwheel.git.command import Remotes
from pinwheel.graph.nodes import Pin
from pinwheel.http import Redirects
from pinwheel.text import redact, shorten


class NotFoundError(BuildError):
    """The server answered that it has no such file."""


class Answer(NamedTuple):
    url: str  # After redirects, and without a login.
    headers: Message


def download(url: str, into: Path, pin: Pin, remotes: Remotes) -> None:
    download_answer(url, into, pin, remotes)


def download_answer(
    url: str, into: Path, pin: Pin, remotes: Remotes, accept: str = "*/*"
) -> Answer:
    kind = BuildError
    for _ in remotes.tries():
        try:
            return _download_once(url, into, remotes.timeout, accept)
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


def _download_once(url: str, into: Path, timeout: float, accept: str) -> Answer:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    plain = parts._replace(netloc=host, path=_quoted(parts.path), query=_quoted(parts.query))
    # Some servers refuse Python's own name.
    headers = {"User-Agent": "pinwheel", "Accept": accept}
    request = urllib.request.Request(plain.geturl(), headers=headers)
    if login := unquote(login) or _netrc_login(parts.hostname or ""):
        token = base64.b64encode((login if ":" in login else f"{login}:").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    opener = urllib.request.build_opener(Redirects(), urllib.request.HTTPCookieProcessor())
    with opener.open(request, timeout=timeout) as response, into.open("wb") as file:
        shutil.copyfileobj(response, file)
        if getattr(response, "length", 0):  # Read in pieces, a cut response just ends.
            raise ConnectionError("the connection closed before the end")
        return Answer(response.url, response.headers)


def _quoted(text: str) -> str:
    """Blanks and letters beyond ASCII, which pip and curl take in a URL and Python does not."""
    return quote(text, safe=string.punctuation)


def _netrc_login(host: str) -> str:
    with suppress(OSError, netrc.NetrcParseError):
        path = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
        if found := netrc.netrc(path).authenticators(host):
            return f"{found[0]}:{found[2]}"
    return ""
