"""What jobs are given and what they give back: small values, never layers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from pinwheel.dockerfile.stage import Ref

if TYPE_CHECKING:
    from pinwheel.execute.compiler_caches import Cache

# A stage that reads a context: its plan key, and its inputs, which say where named contexts lie.
ContextReader = tuple[str, tuple[Ref, ...]]


class MountFiller(NamedTuple):
    """A stored stage, and a cache mount that its steps may have left something in."""

    node: str
    plan_key: str
    mount: str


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
    """A result as another Dockerfile sees it: with no ARG, and nothing of how it was made."""
    own = replace(result, args={}, context_files=0, seconds=None, compiler_caches=())
    return replace(
        own, context_readers=frozenset(), mount_fillers=frozenset(), replaced=frozenset()
    )


@dataclass(frozen=True)
class Missing:
    """A job's answer when it could not read these needs. They must be brought to this engine."""

    dependencies: tuple[Ref, ...]
