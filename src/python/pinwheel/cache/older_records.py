"""All that tells the results of earlier releases from today's.

Release 5fcd5df gave all context files one time, and the files of a stored stage the epoch. Its
records lack the field `compares_times`. Where a step could have noticed, such a record is not used,
and the steps that BuildKit cached for it are not used either. It also keyed a consumer by all the
files of a stage, where later releases take the paths that it reads.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.cache.records import StageRecord
from pinwheel.graph.stage_groups import StageGroup


def as_keyed_before(group: StageGroup) -> StageGroup | None:
    """The group whose key an earlier release has stored its result under, if that is another."""
    return replace(group, paths_read={}) if group.paths_read else None


def is_trusted(record: StageRecord, compares_times: bool | None) -> bool:
    return record.compares_times is not None or not compares_times


def steps_of(group: StageGroup, compares_times: bool) -> str:
    """The name under which the shared store keeps a group's single steps."""
    return f"{group.root.name} with real times" if compares_times else group.root.name


class CachedSteps:
    """What is known of the steps that this machine's BuildKit has cached for a group."""

    def __init__(self, store: Store, workspace: Path, group: StageGroup) -> None:
        self._store, self._node = store, group.root.name
        self._dockerfile = workspace / group.dockerfile
        self._key = f"{self._dockerfile} {self._node}"

    def are_old(self) -> bool:
        """Whether release 5fcd5df built the group here, and no later one has done so since."""
        if record := self._store.get("steps", self._key):
            return bool(record["are_old"])
        builds = History(self._store, self._dockerfile).builds(self._node)
        return any(past.seconds for past in builds)

    def note_record(self, build_key: str) -> None:
        """Notes old cached steps, before a build replaces a record of release 5fcd5df."""
        record = self._store.load(StageRecord, build_key)
        if record and not is_trusted(record, True):
            self._store.put("steps", self._key, {"are_old": True})

    def note_build(self, compares_times: bool) -> None:
        if compares_times or not self.are_old():
            self._store.put("steps", self._key, {"are_old": False})
