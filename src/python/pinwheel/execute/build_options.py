"""How one miss is built. None of it is part of a key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinwheel.packages.step_folder import RecordingSettings


@dataclass(frozen=True)
class BuildOptions:
    local: bool = False  # The image must end up in this engine.
    priority: float = 0  # The longest time that anything waits behind it.
    is_uncached: bool = False  # Every step runs anew, and nothing is shared.
    defers_sharing: bool = False  # To `SaveStage`, so that no dependent waits for a push.
    log: str = ""  # The name of its log, where the node's own would not be enough.
    recording: RecordingSettings | None = None  # Its root's steps go through the proxy.
    latest_time: int = 0  # Its last RUN, if that is locked, lowers the times of its files to this.
    is_small: bool = False  # It is not worth a turn on another builder.
    follows_own_run: bool = False  # BuildKit has its steps from this run, even if it is refreshed.
    checks_mounts: bool = False  # It may raise a `mount_refills.UnfilledMountError`.
    # After that error: the ids of the cache mounts. No RUN then comes from BuildKit's cache.
    refilled_ids: Mapping[str, str] | None = field(default=None, hash=False)
    refilled_on: str = ""  # And the builder that has those mounts, unless that is this engine.
