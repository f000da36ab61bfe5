"""A project's page in a Python index: HTML as in PEP 503, or JSON as in PEP 691."""

from __future__ import annotations

import gzip
import json
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin, urlsplit

from pinwheel.sources.pins.download import Answer

ACCEPT = (
    "text/html, application/vnd.pypi.simple.v1+html;q=0.9, "
    "application/vnd.pypi.simple.v1+json;q=0.8"
)


@dataclass(frozen=True)
class Link:
    url: str
    requires_python: str
    is_yanked: bool


def links_in(data: bytes, answer: Answer, asked: str) -> list[Link]:
    """The links of an index's page.

    `asked` is the page's URL before any redirect, with its login.
    """
    if answer.headers.get("Content-Encoding") == "gzip":  # A bucket serves it as it was stored.
        data = gzip.decompress(data)
    if answer.headers.get_content_type().endswith("+json"):
        links = [_from_json(file, answer.url) for file in json.loads(data)["files"]]
    else:
        page = _Page(answer.url)
        page.feed(data.decode(answer.headers.get_content_charset("utf-8"), errors="replace"))
        links = page.links
    # Only an index on this machine may name a file on this machine.
    allowed = (link for link in links if link.url.startswith(("http:", "https:", asked[:5])))
    return [replace(link, url=_with_login(link.url, asked)) for link in allowed]


def _from_json(file: dict[str, Any], page: str) -> Link:
    url = urljoin(page, file["url"]).partition("#")[0]
    if sha256 := file["hashes"].get("sha256"):
        url += f"#sha256={sha256}"
    return Link(url, file.get("requires-python") or "", bool(file.get("yanked")))


class _Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base = url
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if href := given.get("href"):
            url = urljoin(self._base, href)
            if tag == "base":
                self._base = url
            elif tag == "a":
                requires = given.get("data-requires-python") or ""
                self.links.append(Link(url, requires, "data-yanked" in given))


def _with_login(url: str, page: str) -> str:
    """A link to the page's own server takes the login that the page was read with."""
    link, index = urlsplit(url), urlsplit(page)
    is_same = (link.scheme, link.netloc) == (index.scheme, index.netloc.rpartition("@")[2])
    return link._replace(netloc=index.netloc).geturl() if is_same else url
