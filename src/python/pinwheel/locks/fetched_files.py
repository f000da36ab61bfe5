"""From a recording to a lock, whose files are then in the store."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import urlsplit

from pinwheel.errors import UnavailableError, WrongBytesError
from pinwheel.execute import package_files
from pinwheel.execute.package_sources import Finder
from pinwheel.graph.stage_lock import LockedFile, StageLock
from pinwheel.packages import releases
from pinwheel.packages.addresses import address_hash, origin_of, plain_address
from pinwheel.packages.file_sources import PARALLEL_DOWNLOADS, Sources
from pinwheel.packages.proxy import is_loopback
from pinwheel.packages.recorded import apt, cargo, conda, downloads, go, python
from pinwheel.packages.recorded.recording import Fetched, Recording, StaysOpen
from pinwheel.workspace import lock_entries


def read(finder: Finder, found: Recording) -> None:
    """Fills in what a recording has fetched, and keeps those files."""
    node = finder.nodes[-1]
    apt.read(found, finder.of_this_machine["deb"])
    python.read(found)
    conda.read(found)
    cargo.read(found)
    go.read(found)
    downloads.read(found, finder.in_stage, node.stage.mounts_secrets or bool(node.private_args))
    distinct = {fetched.file: fetched for fetched in found.fetched}.values()
    wanted = [one for one in distinct if one.file.kind != "url" or _can_be_had(finder, one)]
    with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
        found.fetched = list(pool.map(lambda fetched: _kept(finder, fetched), wanted))


def source_of(fetched: Fetched) -> str:
    """The address that a lock has the hash of."""
    return plain_address(
        origin_of(fetched.source) if fetched.file.kind == "url" else fetched.source
    )


def lock_of(blank: StageLock, found: Recording, earlier: Sequence[StageLock]) -> StageLock:
    """Fills in `blank`. The held files that the steps took are of the `earlier` locks."""
    files = {fetched.file.sha256 for fetched in found.fetched}
    addresses: dict[str, set[str]] = {}
    for fetched in found.fetched:
        addresses.setdefault(fetched.file.kind, set()).add(address_hash(source_of(fetched)))
    kept, suites = dict[str, LockedFile](), dict(found.suites)
    for lock in earlier:
        for file in (file for file in lock.files if file.sha256 in found.held - files):
            kept.setdefault(file.sha256, file)
            addresses.setdefault(file.kind, set()).update(lock.addresses.get(file.kind, ()))
            if (suite := file.suite.partition(" ")[0]) in lock.suites:
                suites.setdefault(suite, dict(lock.suites[suite]))
    conda_folders = {address_hash(url): folders for url, folders in found.conda_folders.items()}
    if len(conda_addresses := addresses.pop("conda", None) or set(conda_folders)) > 1:
        raise StaysOpen("its conda packages are from several servers.")
    every = lock_entries.ordered([*(fetched.file for fetched in found.fetched), *kept.values()])
    for file, uses in Counter(replace(file, sha256="") for file in every).items():
        if uses > 1:
            raise StaysOpen(f"it fetches {file.name} twice, and gets other bytes the second time.")
    conda_address = min(conda_addresses, default="")
    used = {posixpath.dirname(file.path) for file in every if file.kind == "conda"}
    programs = {request.program for request in found.traffic.requests}
    lock = replace(
        blank,
        files=every,
        suites=suites,
        addresses={kind: tuple(sorted(hashes)) for kind, hashes in addresses.items()},
        conda_address=conda_address,
        conda_unused=tuple(sorted(conda_folders.get(conda_address, set()) - used)),
        reuses_lists=found.reuses_lists,
        leaves_lists="leaves-lists" in found.notes and any(found.texts("*/apt")),
        uses_uv="uv" in programs,
        cargo=found.cargo,
        downloaders=tuple(sorted(programs & {"curl", "wget"})) if "url" in addresses else (),
    )
    try:
        return lock_entries.from_json(lock_entries.to_json(lock))
    except ValueError as error:
        raise StaysOpen("a lock cannot hold the name of one of its files.", f"{error}.") from None


def _can_be_had(finder: Finder, fetched: Fetched) -> bool:
    """Downloads a file as a machine would that has only the checkout.

    False for one from a server that the step itself ran.
    """
    session, file = finder.session, fetched.file
    urls = finder.of_downloads([file], [address_hash(source_of(fetched))])
    try:
        with session.store.scratch() as scratch:
            Sources({"url": urls}, session.remotes).download(file, scratch / "file")
    except WrongBytesError:
        raise StaysOpen("a URL that it downloads gives other bytes each time.", file.name) from None
    except UnavailableError as error:
        if is_loopback(urlsplit(fetched.source).hostname or ""):
            return False
        why = "Pinwheel cannot repeat a download: it needs a login, or the stage does not name it."
        raise StaysOpen(why, error.cause) from None
    return True


def _kept(finder: Finder, fetched: Fetched) -> Fetched:
    session, file = finder.session, fetched.file
    package_files.keep_text(session, source_of(fetched))
    if fetched.content:
        path = package_files.keep_received(session, fetched.content, file.sha256)
    else:
        # apt's own request hides a login, which the settings or the stage may have.
        source = finder.named(address_hash(fetched.source)) or fetched.source
        try:
            download = Sources({file.kind: [source]}, session.remotes).download
            sha256, path = package_files.fetch(session, file, download)
        except UnavailableError as error:
            hint = "If the source needs a login, give it in [pinwheel].package_sources."
            raise StaysOpen("Pinwheel cannot fetch its files.", error.cause, hint) from None
        file = replace(file, sha256=sha256)
    if file.kind == "deb" and (release := releases.of_deb(path)):
        file = file.of_release(*release)
    return Fetched(file, fetched.source, path)
