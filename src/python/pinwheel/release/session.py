"""What every job of a run needs: the store, the engine, and the answer to "refresh this?"."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pinwheel.builder import discovery
from pinwheel.builder.engine import Engine
from pinwheel.builder.log import Log
from pinwheel.release.results import Settings
from pinwheel.store.history import History
from pinwheel.store.local import Kind, Store


class Session:
    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        self.settings = settings
        self.store = Store(settings.cache)
        self.started_engine = False
        self._engine = engine

    @cached_property
    def engine(self) -> Engine:
        def on_start() -> None:
            self.started_engine = True

        return self._engine or discovery.connect(
            self.settings.engine, self.settings.cache, on_start
        )

    def history(self, dockerfile: str) -> History:
        return History(self.store, self.settings.workspace / dockerfile)

    def log(self, name: str) -> Log:
        return Log(self.settings.logs, name)

    def refreshes(self, *names: str) -> bool:
        return bool({"all", *names} & set(self.settings.refresh))

    def recall(self, kind: Kind, key: str, refresh: bool) -> Mapping[str, Any] | None:
        record = self.store.get(kind, key)
        return None if record and refresh and record["run"] != self.settings.run else record

    def record(self, kind: Kind, key: str, **values: object) -> None:
        self.store.put(kind, key, {**values, "run": self.settings.run})
