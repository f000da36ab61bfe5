"""What each node was last built from, and how long that took. No cache hit depends on it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pinwheel.cache.local import Store
from pinwheel.graph.keys import Facts

_KEPT_BUILDS = 10


@dataclass(frozen=True)
class PastBuild:
    plan_key: str
    at: float
    seconds: float | None  # None where a stored result was reused.
    # What no plan key holds: the results that it started from, and whether it was refreshed.
    needs: Mapping[str, str] = field(default_factory=dict)  # Stores hold it under this name.
    refreshed: bool = False
    part_of: str = ""  # The node that it was folded into, whose time `seconds` is.


class History:
    def __init__(self, store: Store, dockerfile: Path) -> None:
        self._store, self._dockerfile = store, dockerfile.resolve()

    def remember(self, facts: Iterable[Facts]) -> None:
        for item in facts:
            if self._store.has("facts", item.key):
                self._store.touch("facts", item.key)
            else:
                self._store.put("facts", item.key, item.to_json())

    def facts(self, key: str) -> Facts | None:
        found = self._store.get("facts", key)
        return Facts.from_json(found) if found else None

    def record(self, node: str, build: PastBuild) -> None:
        earlier = self.builds(node)
        if build.seconds is None and earlier and earlier[0].plan_key == build.plan_key:
            return
        builds = [build, *earlier[: _KEPT_BUILDS - 1]]
        timed = self.seconds(node) if build.seconds is None or build.part_of else build.seconds
        value = {"builds": [asdict(past) for past in builds], "seconds": timed}
        self._store.put("history", self._key(node), value)

    def builds(self, node: str) -> list[PastBuild]:
        """The newest first."""
        found = self._store.get("history", self._key(node)) or {"builds": []}
        return [PastBuild(**past) for past in found["builds"]]

    def seconds(self, node: str) -> float | None:
        found = self._store.get("history", self._key(node))
        return found["seconds"] if found else None

    def _key(self, node: str) -> str:
        return f"{self._dockerfile} {node}"
