"""Work out how an index's pages change. Nothing here writes."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from pinwheel.errors import InputError, suggest
from pinwheel.text import decode, encode, shorten
from pinwheel.wheels._name import WheelName
from pinwheel.wheels.index import _json
from pinwheel.wheels.index._html import Attributes, Link, Page
from pinwheel.wheels.index.files import HTML, JSON, Wheel, identity, page_folder, taken


class Tree(Protocol):
    """An index's files, by their paths from its root."""

    def read(self, path: str) -> bytes | None: ...

    def children(self, folder: str) -> list[str]:
        """The folders in `folder` that have a page."""

    def shown(self, path: str) -> str: ...


@dataclass(frozen=True)
class Entry:
    wheel: Wheel
    url: str
    is_verified: bool  # Whether the wheel and its metadata file were found at that address.


@dataclass
class Change:
    # In the order to write them: a page comes before the one that links to it.
    files: dict[str, bytes] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def add(tree: Tree, entries: Sequence[Entry]) -> Change:
    draft = _Draft(tree)
    for entry in entries:
        wheel, name = entry.wheel, entry.wheel.file.name
        page = draft.page(wheel.folder)
        if links := _named(page, name):
            _refuse_other_bytes(wheel, links, page)
            draft.pages[wheel.folder] = _with_address(entry, links, page)
        else:
            draft.pages[wheel.folder] = page.with_link(name, _attributes(entry))
        is_changed = draft.pages[wheel.folder].text != page.text
        (draft.change.changed if is_changed else draft.change.unchanged).append(name)
        draft.link_from_parents(wheel.folder)
    return draft.finish({entry.wheel.folder for entry in entries})


def set_yanked(tree: Tree, names: Sequence[str], reason: str | None) -> Change:
    """A `reason` of None takes the mark away."""
    if reason and not reason.isprintable():
        raise InputError("the reason is not one line of text.", "remove its control characters.")
    draft = _Draft(tree)
    for name in dict.fromkeys(names):
        folder = page_folder(WheelName.of(Path(name)))
        page = draft.page(folder)
        if not (links := _named(page, name)):
            known = [link.name for link in _json.file_links(page)]
            fix = suggest(name, known) if known else "check the index's folder and the name."
            raise InputError(f"{name} is not in the index.", fix, page.shown)
        edits: list[tuple[Link, Attributes]] = []
        for link in links:
            wanted = {k: v for k, v in link.attributes.items() if k != "data-yanked"}
            if reason is not None:
                wanted["data-yanked"] = reason
            if wanted != link.attributes:
                edits.append((link, wanted))
        draft.pages[folder] = page.with_attributes(edits)
        (draft.change.changed if edits else draft.change.unchanged).append(name)
    return draft.finish(set(draft.pages))


class _Draft:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.change = tree, Change()
        self.pages: dict[str, Page] = {}
        self._before: dict[str, str] = {}

    def page(self, folder: str) -> Page:
        if folder not in self.pages:
            path = posixpath.join(folder, HTML)
            shown = self.tree.shown(path)
            self._before[folder] = decode(self.tree.read(path) or b"", shown)
            self.pages[folder] = Page(self._before[folder], shown)
        return self.pages[folder]

    def link_from_parents(self, folder: str) -> None:
        while folder:
            folder, child = posixpath.split(folder)
            page = self.page(folder)
            # A new page hides the server's own listing, so it must name what is already there.
            names = {child} if page.text else {child, *self.tree.children(folder)}
            for name in sorted(names - {x.name for x in page.links if "://" not in x.url}):
                page = page.with_link(name, {"href": f"{quote(encode(name))}/"})
            self.pages[folder] = page

    def finish(self, projects: set[str]) -> Change:
        for folder in sorted(self.pages, reverse=True):
            page = self.pages[folder]
            if page.text != self._before[folder]:
                data = encode(page.text)
                decode(data, page.shown)  # Never write a page too large to read again.
                self.change.files[posixpath.join(folder, HTML)] = data
            if folder in projects:
                self._report_duplicates(page)
                self._derive(folder, _json.project(posixpath.basename(folder), page))
            else:
                self._derive(folder, _json.listing(page))
        return self.change

    def _derive(self, folder: str, data: bytes) -> None:
        path = posixpath.join(folder, JSON)
        old = self.tree.read(path)
        if old and not _json.is_derived(old):
            if _json.is_index_page(old):
                cause = "another tool keeps this page, so installers that read it would go stale."
                fix = "delete it, and Pinwheel writes it from the HTML."
                raise InputError(cause, fix, self.tree.shown(path))
            self.change.warnings.append(f"{self.tree.shown(path)}: not Pinwheel's, so not updated")
        elif old != data:
            self.change.files[path] = data

    def _report_duplicates(self, page: Page) -> None:
        groups: dict[object, list[Link]] = {}
        for link in _json.file_links(page):
            groups.setdefault(identity(link.name), []).append(link)
        for first, *rest in (links for links in groups.values() if len(links) > 1):
            lines = ", ".join(str(link.line) for link in (first, *rest))
            differ = any(link.hashes != first.hashes for link in rest)
            self.change.duplicates.append(first.name)
            self.change.warnings.append(
                f"{page.shown}:{first.line}: duplicate links to {shorten(first.name, 200)} on lines"
                f" {lines}, with {'different hashes' if differ else 'one hash'}; all are kept"
            )


def _named(page: Page, name: str) -> list[Link]:
    wanted = identity(name)
    return [link for link in page.links if identity(link.name) == wanted]


def _refuse_other_bytes(wheel: Wheel, links: list[Link], page: Page) -> None:
    """An installer may take any link of the wheel's name, so each must promise the same bytes."""
    file = wheel.file
    for link in links:
        if "sha256" not in link.hashes:
            cause = f"{file.name} is listed with no SHA-256, so it may have other bytes."
            fix = "end that link with #sha256= and the hash of the published file."
            raise InputError(cause, fix, page.shown, link.line)
        if link.hashes["sha256"] != file.sha256:
            raise taken(file.name, page.shown, link.line)


def _with_address(entry: Entry, links: list[Link], page: Page) -> Page:
    """The page with a listed wheel at the entry's address. The old one may be dead."""
    if any(unquote(link.url) == unquote(entry.url) for link in links):
        return page
    if not entry.is_verified:
        cause = f"{entry.wheel.file.name} is listed at {shorten(links[0].url, 300)}."
        fix = "give that base URL; or to move the link, give --served-from or delete the line."
        raise InputError(cause, fix, page.shown, links[0].line)
    return page.with_attributes([(one, {**one.attributes, **_attributes(entry)}) for one in links])


def _attributes(entry: Entry) -> Attributes:
    wheel = entry.wheel
    attributes = {"href": f"{entry.url}#sha256={wheel.file.sha256}"}
    if wheel.requires_python:
        attributes["data-requires-python"] = wheel.requires_python
    if entry.is_verified:
        for name in ("data-core-metadata", "data-dist-info-metadata"):
            attributes[name] = f"sha256={wheel.metadata.sha256}"
    return attributes
