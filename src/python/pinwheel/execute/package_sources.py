"""Finding the sources of a stage's locked files, of whose addresses the lock has only hashes."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from pinwheel.engine.client import Image
from pinwheel.engine.contents import output_of, platform_flags
from pinwheel.engine.render import SMALL_FOLDER
from pinwheel.errors import BuildError, UnavailableError
from pinwheel.execute import package_files
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_lock import KINDS, Kind, LockedFile, StageLock, download_id
from pinwheel.packages import addresses, defaults
from pinwheel.packages.addresses import address_hash
from pinwheel.packages.defaults import checked_sources
from pinwheel.packages.file_sources import Sources
from pinwheel.packages.older_requests import sources_hash
from pinwheel.packages.requests import lists_packages, with_variables
from pinwheel.sources.context.contexts import Contexts

_MOST_FILES, _LARGEST_FILE = 500, 100_000

_PROBE = r"""
FROM {image} AS probe
USER 0
SHELL ["/bin/sh", "-c"]
RUN --network=none mkdir -p {folder}; \
    (cat /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/pip.conf \
    /root/.pip/pip.conf /root/.config/pip/pip.conf /etc/uv/uv.toml /root/.condarc \
    "${{CARGO_HOME:-/root/.cargo}}/config.toml"; \
    {cargo}; go env GOPROXY; apt-config dump) > {folder}/sources || true
FROM scratch
COPY --from=probe {folder}/sources /sources
"""


@dataclass
class Finder:
    """Finds locked files.

    Each way of looking costs more than the one before, and is taken only if needed.
    """

    session: Session
    nodes: tuple[Node, ...] = ()  # The stage, and those that fold into it.
    parent: Image | None = None
    files: Contexts | None = None
    args: Mapping[str, str] = field(default_factory=dict)  # Those that the parent hands on.
    _turn: threading.Lock = field(default_factory=threading.Lock)
    _sources: Sources | None = None

    def obtain(self, lock: StageLock, only: Sequence[LockedFile] = ()) -> dict[str, Path]:
        def download(file: LockedFile, into: Path) -> str:
            with self._turn:
                usual = self._sources = self._sources or self._usual(lock)
            try:
                return usual.download(file, into)
            except UnavailableError as error:
                with self._turn:
                    archives = self._snapshots if file.kind == "deb" else []
                dates, sources = (lock.date, *lock.earlier_dates), usual.by_kind.get("deb", ())
                urls = [url for one in archives for url in addresses.snapshots(one, dates, sources)]
                with suppress(UnavailableError):
                    return usual.at("deb", urls).download(file, into)
                raise error

        return package_files.obtain(self.session, only or lock.files, download)

    @cached_property
    def sources_hash(self) -> str:
        return sources_hash(self.nodes, self._inherited, self.files) if self.files else ""

    @property
    def _inherited(self) -> Mapping[str, str]:
        return {**self.args, **(self.parent.env if self.parent else {})}

    def written_addresses(self, lock: StageLock) -> dict[str, str]:
        """The URL for each of the lock's `written_addresses`."""
        found = {}
        for wanted in lock.written_addresses:
            kind: Kind = "conda" if wanted == lock.conda_address else "cargo"
            url = self._remembered(wanted) or self.named(wanted) or self._default(kind, wanted)
            if not url:
                raise UnavailableError(f"no setting here names the server of its {kind} packages.")
            found[wanted] = addresses.plain_address(url)
            package_files.keep_text(self.session, found[wanted])
        return found

    def named(self, wanted: str) -> str:
        """The URL of this hash in the settings or the stage, with its login. Else empty."""
        own = (url for kind in KINDS for url in self.of_this_machine.get(kind, ()))
        return (
            _matching(own, wanted)
            or _matching(self.in_stage, wanted)
            or _matching(map(addresses.origin_of, self.in_stage), wanted)
            or _matching(addresses.urls_in([self._of_parent], {}), wanted)
        )

    def of_downloads(self, files: Iterable[LockedFile], servers: Iterable[str]) -> list[str]:
        """The URLs of these files that the stage spells out, and then those of their servers."""
        ids = {file.path.partition("/")[0] for file in files}
        whole = [url for url in self.in_stage if download_id(url) in ids]
        return [*whole, *filter(None, map(self.named, servers))]

    def _default(self, kind: Kind, wanted: str) -> str:
        """The server that the package manager takes if it is told of none."""
        if kind == "cargo":
            return _matching(addresses.urls_in([defaults.cargo_registries()], {}), wanted)
        indexes = self.of_this_machine["pypi"]
        with self.session.store.scratch() as scratch, suppress(BuildError):
            return _matching(defaults.conda_alias(self.session.remotes, indexes, scratch), wanted)
        return ""

    @cached_property
    def of_this_machine(self) -> Mapping[Kind, list[str]]:
        alias = os.environ.get("CONDA_CHANNEL_ALIAS")
        indexes = self.session.indexes or defaults.index_of_pip()
        return {
            "deb": [*self._given("deb"), *defaults.apt_sources()],
            "pypi": [*self._given("pypi"), *indexes],
            "conda": [*self._given("conda"), *filter(None, [alias])],
            "cargo": self._given("cargo"),
            "go": [*self._given("go"), *defaults.go_proxies()],
        }

    def _usual(self, lock: StageLock) -> Sources:
        by_kind: dict[Kind, list[str]] = {}
        for kind in {file.kind for file in lock.files}:
            wanted = [lock.conda_address] if kind == "conda" else lock.addresses.get(kind, ())
            if kind == "url":
                by_kind[kind] = self.of_downloads(lock.of_kind(kind), wanted)
                continue
            own = [self.named(one) or self._remembered(one) for one in wanted]
            by_kind[kind] = [*self._given(kind), *filter(None, own), *self.of_this_machine[kind]]
        return Sources(by_kind, self.session.remotes)

    def _given(self, kind: str) -> list[str]:
        sources = checked_sources(self.session.settings.package_sources)
        return [url for its_kind, url in sources if its_kind == kind]

    def _remembered(self, wanted: str) -> str:
        path = package_files.stored(self.session, wanted)
        return path.read_bytes().decode() if path else ""

    @cached_property
    def _snapshots(self) -> list[str]:
        found = self._given("snapshot") or defaults.snapshot_archives()
        return found or defaults.snapshot_archives(self._of_parent)

    @cached_property
    def in_stage(self) -> list[str]:
        variables = self._inherited
        found = addresses.urls_in(variables.values(), {})
        steps = (step for node in self.nodes for step in node.stage.steps)
        for step, variables in with_variables(steps, self._inherited):
            found += addresses.urls_in([step.text], variables)
        return found + addresses.urls_in(islice(self._context_texts(), _MOST_FILES), variables)

    def _context_texts(self) -> Iterator[str]:
        if not (files := self.files):
            return
        reads = (read for node in self.nodes for read in node.stage.files)
        paths = {
            files.folder(read.folder).root / name
            for read in reads
            for name, entry in files(read).items()
            if entry.startswith("file ")
        }
        for path in sorted(paths, key=lambda p: (not lists_packages(str(p)), len(p.parts), p)):
            if path.stat().st_size <= _LARGEST_FILE:
                yield path.read_text(encoding="utf-8", errors="replace")

    @cached_property
    def _of_parent(self) -> str:
        """The settings of its package managers."""
        if not self.parent:
            return ""
        probe = _PROBE.format(
            image=self.parent.name, folder=SMALL_FOLDER, cargo=defaults.CARGO_REGISTRIES
        )
        engine = self.session.engine
        flags = platform_flags(engine, self.parent.name)
        with self.session.store.scratch() as scratch, suppress(BuildError):
            with output_of(engine, probe, scratch, flags=flags) as archive:
                texts = [file.read() for member in archive if (file := archive.extractfile(member))]
            return b"".join(texts).decode(errors="replace")
        return ""


def _matching(urls: Iterable[str], wanted: str) -> str:
    return next((url for url in urls if address_hash(url) == wanted), "")
