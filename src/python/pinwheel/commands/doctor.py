"""`doctor`: whether this machine can build, share and publish. It starts and builds nothing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable, Literal

from pinwheel.cache.shared import check_name
from pinwheel.engine import discovery
from pinwheel.engine.client import Engine
from pinwheel.engine.private import PrivateEngine
from pinwheel.errors import InputError, PinwheelError
from pinwheel.execute.run_settings import OWN_ENGINE
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.repository import Repository
from pinwheel.oci.transport import Transport
from pinwheel.settings.build import Settings
from pinwheel.workspace.build_files import all_registries
from pinwheel.workspace.pants_toml import PANTS_FILE

_LOW_DISK_GB, _FULL_DISK_GB = 10, 0.5


@dataclass(frozen=True)
class Check:
    subject: str
    state: Literal["ok", "warning", "failed"]
    found: str
    fix: str = ""


def examine(root: Path, settings: Settings, registries: Sequence[str] = ()) -> list[Check]:
    try:
        engine = discovery.users_engine(settings.engine) or PrivateEngine(settings.cache_dir).engine
        checks = list(_of_engine(engine, settings))
    except PinwheelError as error:
        engine, checks = discovery.system(), [Check("engine", "failed", error.cause, error.fix)]
    checks.append(_of_disk("disk of the cache", settings.cache_dir, "set PINWHEEL_CACHE"))
    access = Access(0, engine.registry_settings)
    if settings.shared_store:
        checks.append(_tried("shared store", partial(_store, settings, access)))
    declared = settings.registries or (all_registries(root) if (root / PANTS_FILE).exists() else ())
    for given in dict.fromkeys((*declared, *registries)):
        checks.append(_tried(f"registry {given}", partial(_registry, given, access)))
    return checks


def _tried(subject: str, check: Callable[[], str]) -> Check:
    try:
        return Check(subject, "ok", check())
    except PinwheelError as error:
        return Check(subject, "failed", error.cause, error.fix)


def _of_engine(engine: Engine, settings: Settings) -> Iterator[Check]:
    if (version := engine.version()) is None:
        yield Check("engine", "ok", "Pinwheel's private one, which the first build will start.")
        return
    store = "containerd" if engine.has_containerd_store else "classic"
    yield Check("engine", "ok", f"Docker {version} with the {store} image store.")
    yield _tried("buildx", partial(_buildx, engine))
    for name in [settings.builder] if settings.builder else settings.builders:
        if name != OWN_ENGINE:
            yield _tried(f"builder {name}", partial(_builder, discovery.other(engine, name)))
    data = Path(engine.info().get("DockerRootDir") or "/var/lib/docker")
    if engine.is_on_this_machine and os.path.exists(data):
        yield _of_disk("disk of the engine", data, "see `docker system df`")


def _buildx(engine: Engine) -> str:
    builder = engine.builder
    version = engine.attempt_buildx("version").stdout.split()[1:2]
    return f"{''.join(version)}, with the engine's own builder, {builder}."


def _builder(builder: Engine) -> str:
    if builder.builder_name and (fault := builder.builder_fault()):
        raise InputError(fault, "see `docker buildx ls`.")
    if not builder.can_build():
        raise InputError("no engine answers there.", "try `docker --host URL version`.")
    return "it answers."


def _of_disk(subject: str, folder: Path, hint: str) -> Check:
    existing = next(one for one in (folder, *folder.absolute().parents) if os.path.exists(one))
    if subject.endswith("cache") and not os.access(existing, os.W_OK):
        return Check(subject, "failed", f"this user cannot write {existing}.", f"{hint}.")
    free = shutil.disk_usage(existing).free / 1e9
    found = f"{free:.1f} GB free at {existing}."
    if free >= _LOW_DISK_GB:
        return Check(subject, "ok", found)
    fix = f"free some with `pinwheel store --max-size`, or {hint}."
    return Check(subject, "warning" if free >= _FULL_DISK_GB else "failed", found, fix)


def _store(settings: Settings, access: Access) -> str:
    repository = Repository(check_name(settings.shared_store), access, settings.shared_store_write)
    if settings.shared_store_write:
        repository.check_writable()
    repository.ping()
    uses = "read and written" if settings.shared_store_write else "read"
    return f"{settings.shared_store} can be {uses}."


def _registry(given: str, access: Access) -> str:
    """A host, which may be followed by a folder of it."""
    response = Transport(names.parse(f"{given.rstrip('/')}/name").registry, access).send("GET", "")
    if response is None:
        raise InputError("it is no registry: it answers 404 for /v2/.", "check the name.")
    response.close()
    return "it answers, and refuses no login of this user."
