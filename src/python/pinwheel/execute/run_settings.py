"""The settings of one run: what the user chose, checked, and what the run adds to that."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from pinwheel.cache.pruning import parse_limit, parse_size
from pinwheel.engine import entitlements
from pinwheel.errors import InputError
from pinwheel.oci.access import check_retry_timeout
from pinwheel.packages.defaults import checked_sources
from pinwheel.settings.build import Settings, place_from
from pinwheel.settings.declarations import settings_in
from pinwheel.settings.verbs import TestSettings
from pinwheel.text import shorten

OWN_ENGINE = "local"  # The name of this machine's engine among `builders`.
# What bake asks leave for on this machine. To run Pinwheel on a file gives that.
_ALWAYS_ALLOWED = ("", "fs", "fs.read", "fs.write", "ssh")


@dataclass(frozen=True)
class RunSettings(Settings):
    """How one run builds. None of it is part of a key.

    Here `refresh` has each base by its name, and each stage as `Dockerfile#node`.
    """

    workspace: Path = Path()
    logs: Path = Path()
    run: str = ""  # Unique to one run, in which a refresh happens once.
    tests: TestSettings = field(default_factory=TestSettings)
    in_pants: bool = False  # Which says how a message spells a flag.
    # Where a run has a scratch store, that is its `shared_store`, and the team's is this.
    trusted_store: str = ""
    asks_pip: bool = False  # For its index, where none is given.
    is_release: bool = False  # Its results are published, so locks must hold and tags be current.
    is_locking: bool = False
    forces_compression: bool = False  # Under zstd, gzip layers are converted too.
    selected_flavors: frozenset[str] = frozenset()  # For where the caller names no roots.
    common_names: frozenset[str] = frozenset()  # Of nodes that several Dockerfiles have.

    @classmethod
    def of(cls, settings: Settings, workspace: Path, logs: Path) -> RunSettings:
        """Starts a run. It refuses any setting that cannot work."""
        chosen = cls(**{one.name: getattr(settings, one.name) for one in fields(Settings)})
        started = replace(
            chosen,
            workspace=workspace,
            logs=logs,
            run=uuid.uuid4().hex,
            cache_dir=settings.cache_dir.absolute(),
            archive=place_from(settings.archive, workspace),
            allow=entitlements.checked(_entitlements(settings.allow)),
            update=tuple(word.strip() for text in settings.update for word in text.split(",")),
            # Nothing that is built from a working checkout may leave this machine.
            shared_store_write=bool(
                settings.shared_store and settings.shared_store_write and not settings.source
            ),
        )
        if settings.scratch_store and not settings.source:
            started = replace(
                started,
                shared_store=settings.scratch_store,
                shared_store_write=True,
                trusted_store=settings.shared_store,
            )
        if settings.builder:
            name = OWN_ENGINE if settings.builder == "default" else settings.builder
            started = replace(started, builders={name: settings.jobs or os.cpu_count() or 1})
        started._check()
        return started

    @property
    def refreshes_stages(self) -> bool:
        return not self.cache or any(name == "all" or "#" in name for name in self.refresh)

    @property
    def compiler_cache_bytes(self) -> int:
        return parse_size(self.compiler_cache_size)

    def _check(self) -> None:
        if self.shared_store:
            from pinwheel.cache.shared import check_name  # Slow to import.

            own = check_name(self.shared_store)
            trusted = self.trusted_store and check_name(self.trusted_store)
            if trusted and (trusted.registry != own.registry or trusted.path == own.path):
                cause = (
                    "the scratch store must be another repository of the shared store's registry."
                )
                fix = f"name one such as {self.trusted_store}-scratch."
                raise InputError(cause, fix, "[pinwheel].scratch_store")
        for name, limit in self.builders.items():
            if type(limit) is not int or limit < 1:
                cause = f"the builder {name} has no limit on parallel builds."
                raise InputError(cause, "give a whole number of 1 or more.", "[pinwheel].builders")
            if "://" in name and not self.shared_store:
                cause = f"what {name} builds has no way to come here."
                raise InputError(cause, "set [pinwheel].shared_store.", "[pinwheel].builders")
        for arch, hosts in self.test_hosts.items():
            listed = hosts if isinstance(hosts, (list, tuple)) else [hosts]
            if not all(isinstance(host, str) and "://" in host for host in listed):
                cause = f"the hosts of {shorten(arch)} are not all URLs."
                raise InputError(
                    cause, 'write them as in ["ssh://gpu-1"].', "[pinwheel].test_hosts"
                )
        for name, declared in settings_in(Settings).items():
            if declared.choices and (value := getattr(self, name)) not in declared.choices:
                fix = f"write {' or '.join(declared.choices)}."
                raise InputError(f"{shorten(value)} is no {name}.", fix, f"[pinwheel].{name}")
        check_retry_timeout(self.registry_patience)
        checked_sources(self.package_sources)
        if self.builder_cores < 0:
            cause = f"a builder cannot have {self.builder_cores} cores."
            raise InputError(cause, "give a number of 1 or more.", "[pinwheel].builder_cores")
        parse_size(self.builder_memory or "0")
        parse_size(self.compiler_cache_size)
        parse_limit(self.store_size, disk_size=0)


def _entitlements(texts: Iterable[str]) -> list[str]:
    """Commas separate them, except in `device=NAME,alias=OTHER`."""
    names = (name for text in texts for name in ([text] if "=" in text else text.split(",")))
    return [name for name in names if name.partition("=")[0] not in _ALWAYS_ALLOWED]
