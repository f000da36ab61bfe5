"""A Docker Engine, driven through its own command, which knows the user's contexts and logins."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pinwheel.errors import BuildError, InputError
from pinwheel.text import shorten

# No registry serves these names, so a missing image fails on loopback and goes no further.
STORE_REPOSITORY = "localhost/pinwheel"

_INSPECTED_AT_ONCE = 500


def stored_name(image_id: str) -> str:
    """A name that can only ever mean this image."""
    return f"{STORE_REPOSITORY}:{image_id.partition(':')[2]}"


@dataclass(frozen=True)
class Image:
    # The manifest's digest; in Docker's older image store, the configuration's.
    id: str
    tags: tuple[str, ...]
    env: Mapping[str, str]
    triggers: tuple[str, ...]
    platform: str
    size: int = 0
    place: str = ""  # Its name in a registry, if that is where it was found.

    @property
    def name(self) -> str:
        return self.place or stored_name(self.id)

    @property
    def is_stored(self) -> bool:
        return stored_name(self.id) in self.tags


@dataclass(frozen=True)
class Engine:
    docker: str
    buildx: tuple[str, ...]
    # For open stages. An engine without a bridge, such as the private one, has only `host`.
    network: str
    overrides: tuple[tuple[str, str], ...] = ()
    is_other: bool = False  # A builder or a test host, not the engine that holds our images.
    builder_name: str = ""  # A buildx builder other than the engine's own.

    @property
    def env(self) -> dict[str, str]:
        # buildx turns these into build options that no key would hold.
        unkeyed = (
            "SOURCE_DATE_EPOCH",
            "BUILDX_",
            "EXPERIMENTAL_BUILDKIT",
            "DOCKER_DEFAULT_PLATFORM",
        )
        kept = {name: value for name, value in os.environ.items() if not name.startswith(unkeyed)}
        if self.overrides:
            kept = {name: value for name, value in kept.items() if not _selects_engine(name)}
        return {**kept, **dict(self.overrides)}

    def attempt(self, *args: str) -> subprocess.CompletedProcess[str]:
        return _capture([self.docker, *args], self.env)

    def run(self, *args: str) -> str:
        result = self.attempt(*args)
        if result.returncode:
            raise BuildError(f"docker {args[0]} failed: {shorten(result.stderr, 400)}")
        return result.stdout

    def version(self) -> str | None:
        """None where no engine answers."""
        try:
            result = self.attempt("version", "--format", "{{.Server.Version}}")
        except FileNotFoundError:
            return None
        return None if result.returncode else result.stdout.strip()

    def image(self, name: str) -> Image | None:
        return next(iter(self.images([name])), None)

    def images(self, names: Iterable[str]) -> list[Image]:
        """Those that exist."""
        pending = sorted(set(names))
        found: list[Image] = []
        for start in range(0, len(pending), _INSPECTED_AT_ONCE):
            batch = pending[start : start + _INSPECTED_AT_ONCE]
            result = self.attempt("image", "inspect", "--", *batch)
            if "connect to the docker" in result.stderr.lower():
                raise BuildError(f"the engine went away: {shorten(result.stderr, 400)}")
            found += map(_image, json.loads(result.stdout or "[]"))
        return found

    def keep(self, name: str) -> Image:
        """Gives an image its stored name, so that moving or pruning other tags leaves it."""
        image = self.image(name)
        if image is None:
            raise BuildError(f"the image {name} vanished from the engine.", "run again.")
        if not image.is_stored:
            self.run("tag", image.id, stored_name(image.id))
        return image

    @property
    def is_on_this_machine(self) -> bool:
        """Whether it can mount our files. Another socket may be the end of a tunnel."""
        host = self.env.get("DOCKER_HOST") or self.run(
            "context", "inspect", "--format={{.Endpoints.docker.Host}}"
        )
        return host.startswith("unix://") and not self.is_other

    def can_build(self) -> bool:
        if not self.builder_name:
            return self.version() is not None
        result = _capture([*self.buildx, "inspect", "--bootstrap", self.builder_name], self.env)
        return not result.returncode and "Error:" not in result.stdout

    @cached_property
    def has_containerd_store(self) -> bool:
        return "containerd.snapshotter" in self.run("info", "--format", "{{json .DriverStatus}}")

    @cached_property
    def builder(self) -> str:
        """By default the engine's own: no other kind can read the engine's images."""
        if _capture([*self.buildx, "version"], self.env).returncode:
            fix = "install Docker's buildx plugin (docker-buildx, or docker-buildx-plugin)."
            raise InputError("this Docker has no buildx.", fix)
        return self.builder_name or self.run("context", "show").strip()


def _selects_engine(name: str) -> bool:
    return name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")


def _capture(argv: list[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )


def image_at(place: str, image_id: str, config: Mapping[str, Any]) -> Image:
    """From the configuration that a registry holds."""
    data = {name.capitalize(): config.get(name) for name in ("config", "os", "architecture")}
    return replace(_image({**data, "Id": image_id}), place=place)


def _image(data: dict[str, Any]) -> Image:
    config = data.get("Config") or {}
    return Image(
        id=data["Id"],
        tags=tuple(data.get("RepoTags") or ()),
        env=dict(item.partition("=")[::2] for item in config.get("Env") or ()),
        triggers=tuple(config.get("OnBuild") or ()),
        platform=f"{data.get('Os')}/{data.get('Architecture')}",
        size=data.get("Size") or 0,
    )
