"""Which cache misses are built together. A *wave* is several components in one call of BuildKit.

A call costs a few tenths of a second, and a stored stage between two calls must be loaded into the
engine. A wave spares both, but nothing of it is stored until all of it is built. So it never makes
a stage wait for another that is slow, or that belongs to other images.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.stage_groups import StageGroup

# A stage with a RUN is quick if its last build took less than this.
QUICK_SECONDS = 10
# Each is a layer of the call's last stage, and Linux mounts only so many.
_MOST_MEMBERS = 40

# A "new" stage has never been built, here or by a team, so no stored result could spare it.
Pace = Literal["quick", "slow", "new"]


@dataclass(frozen=True)
class Candidate:
    """A cache miss that may be built in a wave."""

    group: StageGroup
    pace: Pace
    kind: Hashable  # Only those of one kind can share a call.


@dataclass(eq=False)
class _Wave:
    kind: Hashable
    waits_for: frozenset[Ref]  # The misses that must be built before it.
    is_quick: bool = True
    members: list[Ref] = field(default_factory=list)


def group(candidates: Sequence[Candidate], misses: Container[Ref]) -> list[list[StageGroup]]:
    """The waves of two or more. `candidates` are in order, and `misses` has all that is not cached.

    No two waves wait for each other, since all members of one wait for the same outside of it.
    """
    wave_of: dict[Ref, _Wave] = {}
    for candidate in candidates:
        ref, group = Ref("stage", candidate.group.root.name), candidate.group
        dependencies = frozenset(
            dependency for dependency in group.dependencies if dependency in misses
        )
        before = list(
            dict.fromkeys(
                wave_of[dependency] for dependency in dependencies if dependency in wave_of
            )
        )
        wave = _joined(candidate, dependencies, before) or _Wave(candidate.kind, dependencies)
        wave.members.append(ref)
        wave.is_quick &= candidate.pace == "quick"
        wave_of.update(dict.fromkeys(wave.members, wave))
    # Quick ones that can start at the same time also go together.
    calls: dict[Hashable, list[StageGroup]] = {}
    for candidate in candidates:
        wave = wave_of[Ref("stage", candidate.group.root.name)]
        call = (wave.kind, wave.waits_for) if wave.is_quick else wave
        calls.setdefault(call, []).append(candidate.group)
    return [
        groups[start : start + _MOST_MEMBERS]
        for groups in calls.values()
        for start in range(0, len(groups) - 1, _MOST_MEMBERS)
    ]


def _joined(
    candidate: Candidate, dependencies: frozenset[Ref], before: Sequence[_Wave]
) -> _Wave | None:
    """The waves that it reads from as one, if it can go with them.

    A slow stage cannot. It must be keyed first, since the same files may have a stored result.
    """
    waited_for = {ref for wave in before for ref in wave.waits_for}
    waves = [w for w in before if w.kind == candidate.kind and waited_for.isdisjoint(w.members)]
    if not waves or candidate.pace == "slow" or sum(not wave.is_quick for wave in waves) > 1:
        return None
    waits_for = waves[0].waits_for
    members = {ref for wave in waves for ref in wave.members}
    if (
        any(wave.waits_for != waits_for for wave in waves)
        or not dependencies - members <= waits_for
    ):
        return None
    is_quick = all(wave.is_quick for wave in waves)
    return _Wave(candidate.kind, waits_for, is_quick, [*members])
