"""The wheels and source releases of a recording, each with the index that linked to it."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress
from email.message import Message
from urllib.parse import unquote, urlsplit

from pinwheel.graph.stage_lock import LockedFile, plain_name
from pinwheel.packages import releases
from pinwheel.packages.recorded.recording import Fetched, Recording, StaysOpen
from pinwheel.packages.traffic import Download
from pinwheel.sources.pins.download import Answer
from pinwheel.sources.pins.index_page import links_in

_FILE = re.compile(r".+\.(?:whl|tar\.\w+|tgz|zip)")


def read(found: Recording) -> None:
    downloads = found.traffic.of("pip", "uv")
    files = [one for one in downloads if _FILE.fullmatch(one.request.name)]
    pages = [one for one in downloads if one not in files and ".metadata" not in one.request.name]
    listed_in: dict[tuple[str, str], Download] = {}
    for page in pages:
        links, project = _links(page), plain_name(page.request.name)
        own = [link for link in links if plain_name(posixpath.basename(link)).startswith(project)]
        listed_in.update(((project, link), page) for link in own)
        if links and not own:
            found.doubts[page.request.step] = f"{page.request.program} reads a page of links."
    asked = (one for one in found.traffic.requests if one.program in ("pip", "uv"))
    found.sources.update(_index_of(one.url) for one in asked if one.url.endswith("/"))
    for download in files:
        request, file = download.request, LockedFile("pypi", download.request.name, download.sha256)
        if download.is_held:
            found.held.add(download.sha256)
            continue
        if release := releases.of_python_file(download.file):
            file = file.of_release(*release)
        if not (index_page := listed_in.get((file.release[0], _place(request.url)))):
            raise StaysOpen(f"{request.program} takes {request.name} by its URL, from no index.")
        found.fetched.append(Fetched(file, _index_of(index_page.request.url), download.file))


def _index_of(page: str) -> str:
    return page.rstrip("/").rpartition("/")[0]


def _links(page: Download) -> list[str]:
    """The files that it links to."""
    headers = Message()
    for name, value in page.headers.items():
        headers[name] = value
    with suppress(ValueError, LookupError, TypeError, OSError, EOFError):
        links = links_in(page.file.read_bytes(), Answer(page.final_url, headers), page.request.url)
        return [place for link in links if _FILE.fullmatch(place := _place(link.url))]
    return []


def _place(url: str) -> str:
    """Programs differ in how they quote a link."""
    parts = urlsplit(url)
    return f"{parts.hostname}{posixpath.normpath(unquote(parts.path))}"
