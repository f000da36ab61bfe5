"""What a store holds under a key. The form is the same in every store."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Literal, TypeVar

STORE_FORMAT = 1

Kind = Literal[
    "base",
    "cache_mount",
    "check",
    "checkout",
    "compiler_cache",
    "damage",
    "download",
    "facts",
    "files",
    "filled",
    "frames",
    "gzip",
    "history",
    "image",
    "layer",
    "loaded",
    "locking",
    "origin",
    "package",
    "packages",
    "packs",
    "pin",
    "private",
    "published",
    "refresh",
    "search",
    "stage",
    "steps",
    "tag",
    "test",
    "time",
    "wheel",
]

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    """A field that older releases did not write has a default. None is not written."""

    KIND: ClassVar[Kind]

    @classmethod
    def of(cls: type[R], value: Mapping[str, Any] | None) -> R | None:
        known = {one.name for one in fields(cls)}
        return cls(**{name: value[name] for name in known & value.keys()}) if value else None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class StageRecord(Record):
    KIND = "stage"  # By build key.
    image: str
    # The ARGs that a stage built FROM it inherits. For None, see `execute.private_images`.
    args: Mapping[str, str | None]
    compares_times: bool | None = None  # See `execute.file_times`.
    paths: Sequence[str] | None = None  # Those that the image has, if it is partial.

    def has(self, paths: Sequence[str] | None) -> bool:
        """Whether its image has these paths. With none, whether it is whole."""
        return not self.paths or bool(paths and {*paths} <= {*self.paths})


@dataclass(frozen=True)
class PrivateImageRecord(Record):
    KIND = "private"  # By image, on this machine only.
    args: Sequence[str]  # The names of the private build args whose values it can hold.


@dataclass(frozen=True)
class FilesRecord(Record):
    KIND = "files"  # By image; or by that and the hash of some paths in it.
    hash: str
    part_of: str | None = None  # With paths, the image. Pruning keeps what names one in use.


@dataclass(frozen=True)
class LayerRecord(Record):
    KIND = "layer"  # By image and epoch, on this machine only: its files as one layer.
    digest: str
    size: int
    diff_id: str
    part_of: str  # The image. Pruning keeps the layers of one in use.


@dataclass(frozen=True)
class FramesRecord(Record):
    KIND = "frames"  # By Dockerfile, node and compressor, on this machine only: its last layer.
    digest: str
    index: Mapping[str, tuple[int, int, str]]  # See `oci.frames`.


@dataclass(frozen=True)
class MountedPacksRecord(Record):
    KIND = "packs"  # By compiler cache and builder, on this machine only: what its mount held.
    names: Sequence[str]
    at: float


@dataclass(frozen=True)
class LoadedLayerRecord(Record):
    KIND = "loaded"  # By a layer's digest, on this machine only.
    holder: str  # The last image that brought it to an engine.


@dataclass(frozen=True)
class RecompressedRecord(Record):
    KIND = "gzip"  # By the digest of a layer: the same layer in the other compression.
    digest: str
    size: int


@dataclass(frozen=True)
class PackagesRecord(Record):
    KIND = "packages"  # By image.
    packages: Mapping[str, str]
    reader: int = 1  # See `engine.installed_packages`.


@dataclass(frozen=True)
class BaseRecord(Record):
    KIND = "base"  # By name and platforms.
    image: str


@dataclass(frozen=True)
class TagRecord(Record):
    KIND = "tag"  # By name and platforms: the base that a run has found at its registry.
    base: str


@dataclass(frozen=True)
class DownloadRecord(Record):
    KIND = "download"  # By the hash of a URL: the hash of the files that it last served.
    answer: str


@dataclass(frozen=True)
class OriginRecord(Record):
    KIND = "origin"  # By image: a base that its own registry still serves.
    name: str
    platform: str


@dataclass(frozen=True)
class PinRecord(Record):
    KIND = "pin"
    tree: str
    like_git: bool = False  # See `execute.pin_trees.is_like_git`.
    release: str | None = None


@dataclass(frozen=True)
class WheelRecord(Record):
    KIND = "wheel"
    name: str
    sha256: str
    files: str = ""  # The hash of its stage's files.


@dataclass(frozen=True)
class RefreshRecord(Record):
    KIND = "refresh"  # By the text of a stage's first RUN.
    mark: str
    at: float


@dataclass(frozen=True)
class TimeRecord(Record):
    KIND = "time"  # By Dockerfile and node.
    seconds: float
    disk_bytes: int | None = None
    pull_bytes: int | None = None
    images: Sequence[str] | None = None  # Its own and its base, until it is shared.


@dataclass(frozen=True)
class TestRecord(Record):
    KIND = "test"  # By all that the outcome rests on.
    tested: str  # The image.
    outcome: Literal["passed", "failed", "skipped"]
    status: int
    seconds: float
    report: Mapping[str, Any]  # The fields of an `engine.junit_reports.Report`.
    # On the machine that ran it only, since these can show any variable.
    output: str | None = None
    junit: str | None = None

    __test__ = False  # Or pytest would collect this class where a test imports it.


@dataclass(frozen=True)
class DamageRecord(Record):
    KIND = "damage"  # By shared store and image: the blobs that the registry holds damaged.
    blobs: Sequence[str]


def hashed(key: str) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()


def wrapped(kind: Kind, key: str, value: dict[str, Any]) -> dict[str, Any]:
    checksum = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
    return {"format": STORE_FORMAT, "kind": kind, "key": key, "value": value, "sha256": checksum}


def unwrapped(record: Any, kind: Kind, key: str) -> dict[str, Any] | None:
    """A record that is damaged, or was written for another key, is a cache miss."""
    value = record.get("value") if isinstance(record, dict) else None
    return value if isinstance(value, dict) and record == wrapped(kind, key, value) else None
