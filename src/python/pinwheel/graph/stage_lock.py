"""What a lock holds of one stage: each file that its package managers fetched."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

# A `url` is a file that curl or wget downloads.
Kind = Literal["deb", "pypi", "conda", "cargo", "go", "url"]
KINDS: tuple[Kind, ...] = ("deb", "pypi", "conda", "cargo", "go", "url")

# Raise this whenever packages/scripts could make another image from the same lock.
REPLAY_FORMAT = 1

# Stands for the suite of an apt source that has none, as in `deb https://example.com/apt ./`.
FLAT = "flat"


@dataclass(frozen=True)
class LockedFile:
    kind: Kind
    # Below the address of its source. A Python index has no fixed paths, so there it is the name.
    # That of a download starts with its `download_id`.
    path: str
    sha256: str
    # Of a deb, with its component: "trixie main". Where two repositories of a stage have a suite of
    # one name, it ends in `@` and the `repository_id`.
    suite: str = ""
    # Of a conda package: its entry in the channel's index, which can differ from its own metadata.
    entry: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # The name and version that the package gives itself, where its file's name suggests others.
    own_release: tuple[str, str] | None = field(default=None, compare=False)

    def of_release(self, name: str, version: str) -> LockedFile:
        """This file, known to hold that release."""
        is_suggested = (name, version) == self._suggested_release
        return replace(self, own_release=None if is_suggested else (name, version))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def release(self) -> tuple[str, str]:
        """The package's name and version. For a download, they are its file's name and hash."""
        return self.own_release or self._suggested_release

    @property
    def _suggested_release(self) -> tuple[str, str]:
        if self.kind == "url" or self.path == "config.json":
            return self.name, self.sha256[:12]
        if self.kind == "go":
            return self.path.partition("/@v/")[0], self.name.rpartition(".")[0]
        if self.kind == "conda":
            name, version, _ = self.name.rsplit("-", 2)
            return name, version
        if self.kind == "deb":
            name, _, rest = self.name.removesuffix(".deb").partition("_")
            return name, rest.partition("_")[0]
        if self.name.endswith(".whl"):
            name, version = self.name.split("-")[:2]
        else:
            stem = re.sub(r"\.(tar\.\w+|tgz|zip|crate)$", "", self.name)
            name, _, version = stem.rpartition("-")
        return name if self.kind == "cargo" else plain_name(name), version


@dataclass(frozen=True)
class CargoRegistry:
    """What cargo reads of its registry, beside the crates."""

    address: str  # The hash of its index's URL.
    folder_hash: str  # cargo names its folder after the host and this.
    # By `name version`, the line of the index for each crate of Cargo.lock, downloaded or not.
    index: Mapping[str, Mapping[str, Any]] = field(hash=False)


@dataclass(frozen=True)
class StageLock:
    date: int  # When its files were chosen. Its steps are told this time, in place of the clock's.
    platform: str
    files: tuple[LockedFile, ...] = ()
    # By suite, the fields of its Release file that apt's preferences can name.
    suites: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    # An address is given by the SHA-256 of its URL, so that the lock names no host.
    addresses: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)  # By kind.
    conda_address: str = ""  # conda writes it into the image.
    # Each `channel/subdir` that conda reads and takes nothing from. It must be there all the same.
    conda_unused: tuple[str, ...] = ()
    reuses_lists: bool = False  # A step installs with no `apt-get update` of its own.
    leaves_lists: bool = False  # An open build would keep apt's lists for later stages.
    uses_uv: bool = False
    cargo: CargoRegistry | None = None
    downloaders: tuple[str, ...] = ()  # Which of curl and wget it runs.
    steps: tuple[str, ...] = ()  # A hash of each step that asks for files. See `packages.requests`.
    # Format 2 has these two hashes in place of `steps`. See `packages.older_requests`.
    requests: str = ""
    sources: str = ""
    earlier_dates: tuple[int, ...] = ()  # Of older locks, from which it has kept files.

    def after(self, old: StageLock | None, holds_files: bool = False) -> StageLock:
        """This lock, with the old date if the files are the same, so that no date rebuilds."""
        if old and old.files == self.files:
            return replace(self, date=old.date, earlier_dates=old.earlier_dates)
        has_debs = old and holds_files and old.of_kind("deb")
        return replace(
            self, earlier_dates=(old.date, *old.earlier_dates) if old and has_debs else ()
        )

    def of_kind(self, kind: Kind) -> list[LockedFile]:
        return [file for file in self.files if file.kind == kind]

    @property
    def written_addresses(self) -> list[str]:
        """The addresses that its image holds, which a build needs even if it has every file."""
        return list(filter(None, (self.conda_address, self.cargo.address if self.cargo else "")))

    @property
    def facts(self) -> dict[str, str]:
        """All of it that can change the image, by names that `why` can show."""
        entries = [[file.path, file.entry] for file in self.of_kind("conda")]
        rest: list[object] = [
            REPLAY_FORMAT,
            self.suites,
            entries,
            self.conda_address,
            self.reuses_lists,
            self.uses_uv,
        ]
        # Only where they are set, so that the keys of other stages stay those of format 2.
        cargo = self.cargo and vars(self.cargo)
        rest += filter(None, (self.leaves_lists, self.conda_unused, self.downloaders, cargo))
        return {
            "locked date": str(self.date),
            "locked indexes": text_hash(json.dumps(rest, sort_keys=True)),
            **{
                " ".join(filter(None, ("locked", file.suite, file.path))): file.sha256
                for file in self.files
            },
        }


def plain_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def download_id(url: str) -> str:
    """Stands for a URL. scripts/downloads.sh works it out likewise."""
    return text_hash(re.sub(r"://[^/]*@", "://", url.partition("#")[0], count=1))[:16]


def repository_id(url: str, release: str) -> str:
    """Stands for a line of apt's sources. scripts/replay-method.sh works it out likewise."""
    return text_hash(f"{re.sub(r'^[^/]*//([^/]*@)?', '', url)} {release}")[:12]


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
