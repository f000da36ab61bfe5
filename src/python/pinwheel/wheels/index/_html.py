"""A page's links. Edits are spliced into its text, so whatever else it holds stays as it is."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote

from pinwheel.errors import InputError
from pinwheel.text import shorten

API_VERSION = "1.0"
_VERSION_NAME = "pypi:repository-version"
_HEAD = f"""<!DOCTYPE html>
<meta charset="utf-8">
<meta name="{_VERSION_NAME}" content="{API_VERSION}">
<title>Package index</title>
"""

Attributes = Mapping[str, "str | None"]


@dataclass(frozen=True)
class Link:
    attributes: Attributes
    line: int
    start: int
    end: int

    @property
    def url(self) -> str:
        return (self.attributes["href"] or "").strip().partition("#")[0]

    @property
    def name(self) -> str:
        """Installers take a file's name from its URL, not from the link's text."""
        path = self.url.partition("?")[0].removesuffix("index.html")
        return unquote(path.rstrip("/").rpartition("/")[2])

    @property
    def hashes(self) -> dict[str, str]:
        return hashes_in((self.attributes["href"] or "").partition("#")[2])


def hashes_in(text: str) -> dict[str, str]:
    return {name: value.lower() for name, value in re.findall(r"(\w+)=([0-9A-Fa-f]+)", text)}


class Page(HTMLParser):
    def __init__(self, text: str, shown: str) -> None:
        super().__init__()
        self.text, self.shown = text, shown
        self.links: list[Link] = []
        self._end: int | None = None
        self._has_base = False
        self._lines = [0, *(match.end() for match in re.finditer("\n", text))]
        try:
            self.feed(text)
        except (AssertionError, NotImplementedError):  # How html.parser rejects `<![x`.
            raise self._refusal("this is not HTML.", "correct the markup.") from None

    def with_link(self, name: str, attributes: Attributes) -> Page:
        """The page with one more link, sorted by name, so that who came first does not matter."""
        if self._has_base and "://" not in (attributes["href"] or ""):
            fix = "remove that element."
            raise InputError("<base> would send a relative link elsewhere.", fix, self.shown)
        later = (x.start for x in self.links if x.name > name and self.text[x.start - 1] == "\n")
        at = next(later, len(self.text) if self._end is None else self._end)
        before = self.text[:at] + ("\n" if self.text[at - 1 : at].strip("\n") else "")
        text = f"{before}{_tag(attributes)}{_escape(name)}</a><br>\n{self.text[at:]}"
        if not re.search("<!doctype|<html|^---", self.text, re.IGNORECASE):
            text = _HEAD + text
        page = Page(text, self.shown)
        if len(page.links) != len(self.links) + 1:
            raise self._refusal("the page ends inside a tag, comment or script.", "close it.")
        return page

    def with_attributes(self, changes: list[tuple[Link, Attributes]]) -> Page:
        text = self.text
        for link, attributes in sorted(changes, key=lambda change: -change[0].start):
            text = text[: link.start] + _tag(attributes) + text[link.end :]
        return Page(text, self.shown)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and attributes.get("href"):
            start = self._offset()
            end = start + len(self.get_starttag_text() or "")
            self.links.append(Link(attributes, self.getpos()[0], start, end))
        elif tag == "base" and attributes.get("href"):
            self._has_base = True
        elif tag == "meta" and attributes.get("name") == _VERSION_NAME:
            version = attributes.get("content") or API_VERSION
            if version.partition(".")[0] != "1":
                cause = f"the page has format {shorten(version)}, and Pinwheel knows only 1.x."
                raise self._refusal(cause, "update it with the tool that wrote it.")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("body", "html") and self._end is None:
            self._end = self._offset()

    def _offset(self) -> int:
        line, column = self.getpos()
        return self._lines[line - 1] + column

    def _refusal(self, cause: str, fix: str) -> InputError:
        return InputError(cause, fix, self.shown, self.getpos()[0])


def _tag(attributes: Attributes) -> str:
    pairs = (k if v is None else f'{k}="{_escape(v)}"' for k, v in attributes.items())
    return f"<a {' '.join(pairs)}>"


def _escape(text: str) -> str:
    # References, because a page that someone else began may be in any encoding.
    return re.sub(r"[^\x00-\x7f]", lambda match: f"&#{ord(match[0])};", html.escape(text))
