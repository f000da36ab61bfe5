"""From what a stage was seen to fetch to its lock. Each file is fetched here, to be sure of it."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pinwheel.errors import UnavailableError
from pinwheel.execute import package_files
from pinwheel.execute.package_sources import Finder
from pinwheel.graph.stage_lock import LockedFile, StageLock
from pinwheel.packages.addresses import address_hash, plain_address
from pinwheel.packages.fetch_logs import Recording
from pinwheel.packages.file_sources import PARALLEL_DOWNLOADS, Sources
from pinwheel.workspace import lock_entries


class StaysOpen(Exception):
    """Holds the reason for the lock, which names no host, and maybe details for the user."""


def lock_of(
    finder: Finder,
    blank: StageLock,
    found: Recording,
    held: Sequence[LockedFile],
    old: StageLock | None,
) -> StageLock:
    """Fills in `blank`. `held` are the files of `old` that the steps were offered."""
    files = _with_hashes(finder, found)
    fetched = {file.name for file in files}
    kept = [file for file in held if {file.name, file.sha256} & found.held]
    addresses: dict[str, set[str]] = {}
    for file, urls in found.files.items():
        addresses.setdefault(file.kind, set()).update(map(address_hash, urls))
    suites = dict(found.suites)
    for file in kept:
        assert old
        addresses.setdefault(file.kind, set()).update(old.addresses.get(file.kind, ()))
        if (suite := file.suite.partition(" ")[0]) in old.suites:
            suites.setdefault(suite, dict(old.suites[suite]))
    if len(conda := addresses.pop("conda", set())) > 1:
        raise StaysOpen("its conda packages are from several servers.")
    lock = replace(
        blank,
        files=lock_entries.ordered([*files, *(f for f in kept if f.name not in fetched)]),
        suites=suites,
        addresses={kind: tuple(sorted(hashes)) for kind, hashes in addresses.items()},
        conda_address=min(conda, default=""),
        reuses_lists=found.reuses_lists,
        leaves_lists=found.leaves_lists,
        uses_uv=found.uses_uv,
    )
    try:
        return lock_entries.from_json(lock_entries.to_json(lock.after(old, bool(kept))))
    except ValueError as error:
        raise StaysOpen("a lock cannot hold one of its files.", f"{error}.") from None


def _with_hashes(finder: Finder, found: Recording) -> list[LockedFile]:
    session, anywhere = finder.session, Sources({}, finder.session.remotes)
    spelt = {}
    for url in {url for urls in found.files.values() for url in urls}:
        package_files.keep_text(session, plain_address(url))
        # A log hides a login, which the settings or the stage may have.
        spelt[url] = finder.named(address_hash(url)) or plain_address(url)

    def with_hash(file: LockedFile) -> LockedFile:
        if file.sha256 and package_files.stored(session, file.sha256):
            return file
        sources = anywhere.at(file.kind, [spelt[url] for url in found.files[file]])
        return replace(file, sha256=package_files.fetch(session, file, sources.download)[0])

    with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
        try:
            return list(pool.map(with_hash, found.files))
        except UnavailableError as error:
            hint = "If the source needs a login, give it in [pinwheel].package_sources."
            raise StaysOpen("Pinwheel cannot fetch its files.", error.cause, hint) from None
