"""What a lock holds of one stage: each file that its package managers fetched."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Kind = Literal["deb", "pypi", "conda"]
KINDS: tuple[Kind, ...] = ("deb", "pypi", "conda")

# Raise this whenever packages/scripts could make another image from the same lock.
REPLAY_FORMAT = 1

# Stands for the suite of an apt source that has none, as in `deb https://example.com/apt ./`.
FLAT = "flat"


@dataclass(frozen=True)
class LockedFile:
    kind: Kind
    # Below the address of its source. A Python index has no fixed paths, so there it is the name.
    path: str
    sha256: str
    suite: str = ""  # Of a deb, with its component: "trixie main".
    # Of a conda package: its entry in the channel's index, which can differ from its own metadata.
    entry: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def release(self) -> tuple[str, str]:
        """The package's name and version, as the file's name gives them."""
        if self.kind == "conda":
            name, version, _ = self.name.rsplit("-", 2)
            return name, version
        if self.kind == "deb":
            name, _, rest = self.name.removesuffix(".deb").partition("_")
            return name, rest.partition("_")[0]
        if self.name.endswith(".whl"):
            name, version = self.name.split("-")[:2]
        else:
            name, _, version = re.sub(r"\.(tar\.\w+|tgz|zip)$", "", self.name).rpartition("-")
        return plain_name(name), version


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
    reuses_lists: bool = False  # A step installs with no `apt-get update` of its own.
    leaves_lists: bool = False  # An open build would keep apt's lists for later stages.
    uses_uv: bool = False
    requests: str = ""  # The hash of what asked for these files. See `packages.requirements`.
    sources: str = ""  # The hash of the URLs that it names, likewise.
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
    def facts(self) -> dict[str, str]:
        """All of it that can change the image, by names that `why` can show."""
        entries = [[file.path, file.entry] for file in self.of_kind("conda")]
        rest = [
            REPLAY_FORMAT,
            self.suites,
            entries,
            self.conda_address,
            self.reuses_lists,
            self.uses_uv,
        ]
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


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
