"""What each node was last built from, and how long that took. No cache hit depends on it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from pinwheel.graph.keys import Facts
from pinwheel.store.local import Store


@dataclass(frozen=True)
class PastBuild:
    plan_key: str
    at: float
    seconds: float | None  # None where a stored result was reused.


class History:
    def __init__(self, store: Store, dockerfile: Path) -> None:
        self._store, self._dockerfile = store, dockerfile.resolve()

    def remember(self, facts: Iterable[Facts]) -> None:
        for item in facts:
            if not self._store.has("facts", item.key):
                self._store.put("facts", item.key, item.to_json())

    def facts(self, key: str) -> Facts | None:
        found = self._store.get("facts", key)
        return Facts.from_json(found) if found else None

    def record(self, node: str, plan_key: str, seconds: float | None) -> None:
        earlier = [past for past in self.builds(node) if past.plan_key != plan_key]
        builds = [PastBuild(plan_key, time.time(), seconds), *earlier[:4]]
        timed = self.seconds(node) if seconds is None else seconds
        value = {"builds": [asdict(past) for past in builds], "seconds": timed}
        self._store.put("history", self._key(node), value)

    def builds(self, node: str) -> list[PastBuild]:
        """The newest first, one for each plan key."""
        found = self._store.get("history", self._key(node)) or {"builds": []}
        return [PastBuild(**past) for past in found["builds"]]

    def seconds(self, node: str) -> float | None:
        found = self._store.get("history", self._key(node))
        return found["seconds"] if found else None

    def _key(self, node: str) -> str:
        return f"{self._dockerfile} {node}"
