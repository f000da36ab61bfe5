"""What every job of a run needs: the stores, the engine and the logs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Callable

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.cache.older_records import CachedSteps
from pinwheel.cache.records import Kind, R, Record
from pinwheel.engine import discovery
from pinwheel.engine.client import Engine
from pinwheel.engine.log import Log
from pinwheel.engine.programs import Programs
from pinwheel.engine.step_output import Listener
from pinwheel.errors import BuildError, PinwheelError, RegistryError, RegistryUnavailableError
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.summary import Event
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.oci.access import Access
from pinwheel.packages.defaults import index_of_pip
from pinwheel.sources.git.command import Remotes

if TYPE_CHECKING:
    from pinwheel.cache.archive import Archive
    from pinwheel.cache.shared import SharedStore
    from pinwheel.execute.compiler_caches import Cache

_UNCLIP = (
    "To get all of it, set BUILDKIT_STEP_LOG_MAX_SIZE and BUILDKIT_STEP_LOG_MAX_SPEED to -1 in the"
    " environment of dockerd or buildkitd."
)


@lru_cache(maxsize=1)
def _index_of_pip(run: str) -> tuple[str, ...]:
    return index_of_pip()


class Session:
    def __init__(self, settings: RunSettings, engine: Engine | None = None) -> None:
        self.settings = settings
        # For the run's later jobs, which try a store again that was away.
        self.lasting_settings = settings
        # The records of this machine that were read, and that the shared store should have.
        self.shared_records: dict[tuple[Kind, str], Mapping[str, Any]] = {}
        self.store = Store(settings.cache_dir)
        self.started_engine = False
        self.trusts_tags = True  # Whether a base is the engine's image of that name.
        self.warnings: list[str] = []
        self.events: list[Event] = []
        self.compiler_caches: list[Cache] = []  # Those that the job's builds have used.
        self.seconds_waited = 0.0
        # The scheduler sets these three.
        self.programs = Programs()
        self.listener: Listener | None = None  # It is told what each step of a build does.
        self.announce: Callable[[PinwheelError], None] = lambda _: None  # Before the job has ended.
        self._engine = engine

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the time in `seconds_waited`, which is no part of a build's own.

        The next machine may have room on its builder, and the images that this one has to pull.
        """
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds_waited += time.monotonic() - started

    @cached_property
    def engine(self) -> Engine:
        def on_start() -> None:
            self.started_engine = True

        return self._engine or discovery.connect(
            self.settings.engine, self.settings.cache_dir, on_start
        )

    @cached_property
    def access(self) -> Access:
        """How this run reaches registries. No engine is started for the sake of its settings."""
        settings = self.settings
        daemon = cache(lambda: (self._engine or discovery.system()).registry_settings())
        return Access(
            settings.registry_patience, daemon, settings.cache_dir / "outages", settings.run
        )

    @property
    def indexes(self) -> tuple[str, ...]:
        """The Python indexes. pip is asked only when a file is to be fetched, since it is slow."""
        settings = self.settings
        return tuple(settings.indexes) or (_index_of_pip(settings.run) if settings.asks_pip else ())

    @property
    def remotes(self) -> Remotes:
        return Remotes(self.settings.workspace, self.store.git_cache, dict(self.settings.mirrors))

    def history(self, dockerfile: str) -> History:
        return History(self.store, self.settings.workspace / dockerfile)

    def cached_steps(self, group: StageGroup) -> CachedSteps:
        return CachedSteps(self.store, self.settings.workspace, group)

    @contextmanager
    def log(self, name: str) -> Iterator[Log]:
        with Log(self.settings.logs, name, self.programs, self.listener) as log:
            try:
                yield log
            finally:
                if log.is_clipped():
                    self.warnings.append(f"BuildKit has clipped the output of {name}. {_UNCLIP}")

    @contextmanager
    def sharing(self, write: bool = False) -> Iterator[SharedStore | None]:
        """A shared store that fails costs a warning, and is left alone for the rest of the job."""
        settings = self.settings
        try:
            is_open = settings.shared_store and (settings.shared_store_write or not write)
            yield self._shared if is_open else None
        except RegistryError as error:
            self.refuse_lost_refresh(error)
            self.warnings.append(
                f"The shared store is not {'written' if write else 'used'}: {error}"
            )
            shared = self.settings.shared_store if write else ""
            self.settings = replace(self.settings, shared_store=shared, shared_store_write=False)
            if not isinstance(error, RegistryUnavailableError):
                self.lasting_settings = self.settings

    def refuse_lost_refresh(self, error: RegistryError) -> None:
        """A writer must share a refresh, or the team would go on with the old result."""
        if self.settings.shared_store_write and self.settings.refreshes_stages:
            cause = f"the shared store would keep the results that this run replaces: {error.cause}"
            raise BuildError(cause, error.fix or "run again.") from None

    @cached_property
    def _shared(self) -> SharedStore:
        from pinwheel.cache.shared import SharedStore  # Slow to import, and a hit needs none.

        settings = self.settings
        return SharedStore(
            settings.shared_store, self.access, settings.shared_store_write, settings.trusted_store
        )

    @cached_property
    def archive(self) -> Archive | None:
        from pinwheel.cache.archive import Archive  # Slow to import, and a hit needs none.

        return Archive(self.settings.archive, self.access) if self.settings.archive else None

    def load(self, kind: type[R], key: str, refresh: bool = False) -> R | None:
        """A record from this machine's store, else the team's.

        With `refresh`, only what this run wrote.
        """
        return kind.of(self.get(kind.KIND, key, refresh))

    def save(self, key: str, record: Record) -> None:
        self.record(record.KIND, key, **record.to_json())

    def must_share(self, kind: type[Record], key: str) -> bool:
        is_writer = self.settings.shared_store_write
        return is_writer and self.is_unshared(self.store.get(kind.KIND, key) or {})

    def get(self, kind: Kind, key: str, refresh: bool = False) -> Mapping[str, Any] | None:
        record = self.store.get(kind, key)
        if refresh:
            return record if record and record["run"] == self.settings.run else None
        if record:
            self.store.touch(kind, key)
            if self.settings.shared_store_write and not self.is_unshared(record):
                self.shared_records.setdefault((kind, key), record)
        return record or self.get_shared(kind, key)

    def get_shared(self, kind: Kind, key: str) -> Mapping[str, Any] | None:
        with self.sharing() as shared:
            if shared and (value := shared.get(kind, key)):
                value.update(run="", shared=self.settings.shared_store)
                self._put(kind, key, value)
                return value
        return None

    def record(self, kind: Kind, key: str, **values: object) -> None:
        self._put(kind, key, {**values, "run": self.settings.run})

    def note_image(self, name: str) -> None:
        """Makes an id, or a name in the engine, known to pruning."""
        self.store.put("image", name, {"image": name})

    def _put(self, kind: Kind, key: str, value: dict[str, Any]) -> None:
        # A key can come to name another image, and pruning must still know the first as ours.
        if (old := self.store.get(kind, key)) and old.get("image") != value.get("image"):
            self.note_image(old["image"])
        self.store.put(kind, key, value)

    def is_unshared(self, record: Mapping[str, Any]) -> bool:
        """Whether the shared store has yet to get a record of ours."""
        return (
            self.settings.shared_store_write and record.get("shared") != self.settings.shared_store
        )
