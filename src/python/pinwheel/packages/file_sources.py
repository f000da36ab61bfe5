"""Where locked files can be had, and downloading one. Its hash decides whether it is the one."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import urllib3

from pinwheel.errors import BuildError, UnavailableError, WrongBytesError
from pinwheel.graph.nodes import Pin
from pinwheel.graph.stage_lock import Kind, LockedFile, download_id
from pinwheel.packages import cargo_index
from pinwheel.packages.addresses import origin_of
from pinwheel.sources.context.tree import file_sha256
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins.download import NotFoundError, download_answer
from pinwheel.sources.pins.index_page import ACCEPT, links_in
from pinwheel.text import redact, shorten

PARALLEL_DOWNLOADS = 8

# Downloads word their errors for a pin.
_NO_PIN = Pin("", "", "archive", "", "", "", "")


@dataclass
class Sources:
    by_kind: Mapping[Kind, Sequence[str]]
    remotes: Remotes
    # Why a source or a server cannot be reached. It is then not asked for the other files.
    unavailable: dict[str, str] = field(default_factory=dict)
    connections: urllib3.PoolManager = field(
        default_factory=lambda: urllib3.PoolManager(maxsize=PARALLEL_DOWNLOADS)
    )

    def at(self, kind: Kind, urls: Sequence[str]) -> Sources:
        """Other sources, over the same connections."""
        return replace(self, by_kind={kind: urls})

    def download(self, file: LockedFile, into: Path) -> str:
        """Returns the SHA-256, which is the locked one if the file has one."""
        wrong, faults = "", []
        for source in dict.fromkeys(self.by_kind.get(file.kind, ())):
            server = origin_of(self._mirrored(source))
            if known := self.unavailable.get(source) or self.unavailable.get(server):
                faults.append(known)
                continue
            try:
                for url in self._urls(file, source, into):
                    download_answer(url, into, _NO_PIN, self.remotes, "*/*", self.connections)
                    if (found := file_sha256(into)) == file.sha256 or not file.sha256:
                        return found
                    wrong = f"{redact(url)} has the SHA-256 {found}"
            except NotFoundError:
                continue
            except BuildError as error:
                if "HTTP Error 5" in error.cause:
                    self.unavailable[source] = error.cause
                elif "HTTP Error" not in error.cause and not server.startswith("file:"):
                    self.unavailable[server] = error.cause
                faults.append(error.cause)
        if wrong:
            cause = f"{file.name} is locked to {file.sha256}, but {shorten(wrong, 500)}."
            raise WrongBytesError(cause, "distrust that source, or update the package in the lock.")
        why = f": {faults[0]}" if faults else "."
        raise UnavailableError(f"no source has the locked file {file.name}{why}")

    def _urls(self, file: LockedFile, source: str, page: Path) -> Iterator[str]:
        root = self._mirrored(source).rstrip("/")
        if file.kind == "pypi":
            yield from self._in_python_index(file, root, page)
        elif file.kind == "cargo" and file.path != cargo_index.CONFIG:
            download_answer(f"{root}/{cargo_index.CONFIG}", page, _NO_PIN, self.remotes)
            with suppress(ValueError, LookupError, TypeError):
                template = json.loads(page.read_bytes())["dl"]
                yield cargo_index.download_url(template, *file.release, file.sha256)
        elif file.kind != "url":
            yield f"{root}/{quote(file.path, safe='/~')}"
        elif download_id(source) == file.path.partition("/")[0]:
            yield self._mirrored(source)
        elif source == origin_of(source):
            yield self._mirrored(f"{source}/{quote(file.path.partition('/')[2], safe='/~+:@,=')}")

    def _mirrored(self, url: str) -> str:
        url = self.remotes.mirrored(url)
        return Path(url).as_uri() if url.startswith("/") else url

    def _in_python_index(self, file: LockedFile, root: str, page: Path) -> Iterator[str]:
        url = f"{root}/{file.release[0]}/"
        asked = f"{url}index.html" if url.startswith("file:") else url
        answer = download_answer(asked, page, _NO_PIN, self.remotes, ACCEPT, self.connections)
        try:
            links = links_in(page.read_bytes(), answer, url)
        except (ValueError, LookupError, TypeError, OSError, EOFError):
            return  # One of the stage's addresses that is no Python index.
        for link in links:
            if unquote(urlsplit(link.url).path).endswith(f"/{file.name}"):
                yield link.url.partition("#")[0]
