"""What jobs are given and what they give back: small values, never layers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pinwheel.dockerfile.stage import Ref
from pinwheel.oci.access import PATIENCE_SECONDS

if TYPE_CHECKING:
    from pinwheel.execute.compiler_caches import Cache
    from pinwheel.oci.layers import Compression

# A stage that reads a context: its plan key, and its inputs, which say where named contexts lie.
ContextReader = tuple[str, tuple[Ref, ...]]


class MountFiller(NamedTuple):
    """A stored stage, and a cache mount that its steps may have left something in."""

    node: str
    plan_key: str
    mount: str


@dataclass(frozen=True)
class Settings:
    """How to build. None of it is part of a key."""

    workspace: Path
    cache: Path
    logs: Path
    run: str  # Unique to one run, in which a refresh happens once.
    engine: str = "auto"
    refresh: tuple[str, ...] = ()
    no_cache: bool = False  # Every stage is refreshed.
    indexes: tuple[str, ...] = ()
    asks_pip: bool = False  # For its index, where none is given.
    mirrors: tuple[tuple[str, str], ...] = ()
    secrets: tuple[str, ...] = ()
    ssh: tuple[str, ...] = ()
    gpu_devices: tuple[str, ...] = ()
    shared: str = ""  # The shared store's repository.
    shared_is_writable: bool = False
    builders: tuple[tuple[str, int], ...] = ()  # Each with its limit on parallel builds.
    test_host: str = ""
    patience: float = PATIENCE_SECONDS  # With a registry that is away.
    allow: tuple[str, ...] = ()  # BuildKit's entitlements.
    offline: bool = False  # No step may have the network.
    is_release: bool = False  # Its results are published, so locks must hold and tags be current.
    archive: str = ""  # A folder or an oci:// name.
    package_sources: tuple[tuple[str, str], ...] = ()  # Each a kind of file and a URL.
    is_locking: bool = False
    update: tuple[str, ...] = ()  # The packages, stages and bases that locking may move.
    compiler_cache_bytes: int = 5 * 10**9  # For each stage, in the shared store.
    compression: Compression = "zstd"  # Of the images that are tagged or pushed.
    shell_on_failure: bool = False
    has_checkouts: bool = False  # Nothing that it builds may leave this machine.
    flavors: frozenset[str] = frozenset()  # The selected ones, where the caller names no roots.
    common_names: frozenset[str] = frozenset()  # Of nodes that several Dockerfiles have.

    @property
    def refreshes_stages(self) -> bool:
        """A base in `refresh` goes by its name, and a stage by `Dockerfile#node`."""
        return self.no_cache or any(name == "all" or "#" in name for name in self.refresh)


@dataclass(frozen=True)
class Result:
    identity: str  # An image's id, or the hash of a pin's tree or of a wheel.
    plan_key: str = ""
    build_key: str = ""
    seconds: float | None = None  # None if it was reused.
    # For an image: its tags, and the ARGs that a stage built FROM it inherits.
    tags: tuple[str, ...] = ()
    args: Mapping[str, str] = field(default_factory=dict, hash=False)
    file: str = ""  # A wheel's name.
    place: str = ""  # Where an image is, if the engine does not have it.
    is_unloaded: bool = False  # As an `Image` can be.
    is_partial: bool = False  # The image has only what other stages copy from the stage.
    yields_to_team: bool = False  # It must not replace a record that the shared store has.
    context_files: int = 0  # How many it hands on with their times. See `file_times`.
    context_readers: frozenset[ContextReader] = frozenset()  # Itself and those behind it.
    mount_fillers: frozenset[MountFiller] = frozenset()  # Likewise.
    # The stages in or behind it that were built anew and differ from what the cache query assumed.
    replaced: frozenset[str] = frozenset()
    origins: tuple[str, ...] = ()  # Each `repository@digest` that the engine has pushed it as.
    lacks_lock: bool = False  # It, or something below it, was built open in spite of a lock.
    compiler_caches: tuple[Cache, ...] = ()  # Those that its build used, and nobody has saved.


def as_base(result: Result) -> Result:
    """For another Dockerfile, which inherits no ARG and knows nothing of how the image was made."""
    own = replace(result, args={}, context_files=0, seconds=None, compiler_caches=())
    return replace(
        own, context_readers=frozenset(), mount_fillers=frozenset(), replaced=frozenset()
    )


@dataclass(frozen=True)
class Missing:
    """A job's answer when it could not read these needs. They must be brought to this engine."""

    needs: tuple[Ref, ...]
