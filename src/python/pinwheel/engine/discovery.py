"""Choosing the engine: the user's own if there is one, else the private one."""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable

from pinwheel import disk
from pinwheel.engine import api, debian, diagnosis
from pinwheel.engine.client import Engine
from pinwheel.engine.private import PrivateEngine
from pinwheel.errors import InputError

OLDEST_DOCKER = 26

_INSTALL = f"install Docker Engine {OLDEST_DOCKER} or later with buildx, and start it"
_OR_PRIVATE = ", or choose the private engine with --pinwheel-engine=private"
_PLUGIN_FOLDERS = [
    f"{prefix}/{folder}/docker/cli-plugins"
    for prefix in ("/usr/local", "/usr")
    for folder in ("lib", "libexec")
]


def can_be_private() -> bool:
    return os.geteuid() == 0 and debian.host_suite() is not None


def connect(choice: str, cache: Path, on_start: Callable[[], None] = lambda: None) -> Engine:
    """The engine to use.

    `choice` is auto, system or private. `on_start` is called if this started an engine.
    """
    if engine := users_engine(choice):
        return engine
    private = PrivateEngine(cache)
    if private.start():
        on_start()
    return private.engine


def users_engine(choice: str) -> Engine | None:
    """The user's own engine. None if the private engine is the one to use."""
    or_private = _OR_PRIVATE if can_be_private() else ""
    if choice != "private":
        engine = system()
        if (version := engine.version()) is not None:
            major = re.match(r"\d+", version)
            if not major or int(major[0]) >= OLDEST_DOCKER:
                return _with_its_network(engine)
            cause, fix = diagnosis.of_version(engine, version, OLDEST_DOCKER)
            raise InputError(cause, f"{fix}{or_private}.")
        # Building somewhere else than the user asked would lose their images.
        if choice == "system" or diagnosis.chosen_engine() or not can_be_private():
            cause, fix = diagnosis.of_silence(engine, _INSTALL)
            raise InputError(cause, f"{fix}{or_private}.")
    elif not can_be_private():
        raise InputError("the private engine needs root on Debian.", f"{_INSTALL}.")
    return None


def system() -> Engine:
    """The engine that `docker` reaches, whether or not it answers."""
    docker = shutil.which("docker") or "docker"
    return Engine(docker, _buildx(docker), "default")


def other(engine: Engine, name: str) -> Engine:
    """A Docker host by its URL, or a buildx builder by its name, reached with our programs."""
    if "://" not in name:
        kept = tuple(pair for pair in engine.overrides if pair[0] == "DOCKER_HOST")
        return replace(engine, network="default", overrides=kept, builder_name=name)
    overrides = {**dict(engine.overrides), "DOCKER_HOST": name}
    return _with_its_network(replace(engine, overrides=tuple(overrides.items()), is_other=True))


def plugin(name: str, docker: str = "") -> Path | None:
    """A plugin of Docker's, such as buildx, found as `docker` finds it."""
    config, docker = disk.docker_folder(), docker or shutil.which("docker") or "docker"
    with suppress(OSError, ValueError, AttributeError, TypeError):
        file = config / "config.json"
        extra = json.loads(file.read_bytes()).get("cliPluginsExtraDirs") if file.exists() else None
        # `pants engine -- env` puts a docker on PATH that has its plugins only beside it.
        beside = Path(docker).parent.parent / "libexec/docker/cli-plugins"
        for folder in (*(extra or ()), config / "cli-plugins", *_PLUGIN_FOLDERS, beside):
            if (found := Path(folder, f"docker-{name}").absolute()).exists():
                return found
    return None


def _buildx(docker: str) -> tuple[str, ...]:
    """The plugin itself, since `docker` would start it twice for each call."""
    found = plugin("buildx", docker)
    # Where we cannot reach the socket ourselves, `docker` may be a script that can.
    is_direct = found and api.socket_of(os.environ) and os.access(found, os.X_OK)
    return (str(found),) if is_direct else (docker, "buildx")


def _with_its_network(engine: Engine) -> Engine:
    return replace(engine, network="default" if engine.has_bridge() else "host")
