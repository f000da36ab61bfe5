"""A Docker Engine, driven through its own command, which knows the user's contexts and logins."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.engine import api
from pinwheel.engine.images import (
    STORE_REPOSITORY,
    Image,
    image_at,
    inspected,
    proof_name,
    stored_name,
)
from pinwheel.errors import BuildError, InputError
from pinwheel.oci.access import DaemonSettings
from pinwheel.text import shorten

__all__ = ["STORE_REPOSITORY", "Engine", "Image", "image_at", "stored_name"]

_INSPECTED_AT_ONCE = 500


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
        # buildx would turn these into build options that no key holds. Planning obeys or refuses
        # them instead: see `workspace.buildx_variables`.
        unkeyed = (
            "SOURCE_DATE_EPOCH",
            "BUILDX_",
            "EXPERIMENTAL_BUILDKIT",
            "DOCKER_DEFAULT_PLATFORM",
        )
        kept = {name: value for name, value in os.environ.items() if not name.startswith(unkeyed)}
        if builders := os.environ.get("BUILDX_CONFIG"):  # Where the user's builders are described.
            kept["BUILDX_CONFIG"] = builders
        if self.overrides:
            kept = {name: value for name, value in kept.items() if not _selects_engine(name)}
        return {**kept, **dict(self.overrides)}

    @property
    def other_name(self) -> str:
        """Its name among `[pinwheel].builders`. Empty for the engine that holds our images."""
        return self.builder_name or (dict(self.overrides)["DOCKER_HOST"] if self.is_other else "")

    def attempt(self, *args: str) -> subprocess.CompletedProcess[str]:
        return _capture([self.docker, *args], self.env)

    def run(self, *args: str) -> str:
        result = self.attempt(*args)
        if result.returncode:
            raise BuildError(f"docker {args[0]} failed: {shorten(result.stderr, 400)}")
        return result.stdout

    def version(self) -> str | None:
        """The engine's version. None where no engine answers."""
        if self._socket:
            with suppress(BuildError):
                found = self._get("/version") if shutil.which(self.docker) else None
                return found and str(found["Version"])
            return None
        try:
            result = self.attempt("version", "--format", "{{.Server.Version}}")
        except FileNotFoundError:
            return None
        return None if result.returncode else result.stdout.strip()

    def image(self, name: str) -> Image | None:
        return next(iter(self.images([name])), None)

    def images(self, names: Iterable[str]) -> list[Image]:
        """The images of these names that exist."""
        pending = sorted(set(names))
        if self._socket:
            with ThreadPoolExecutor(4) as pool:
                each = pool.map if len(pending) > 1 else map
                answers = each(self._get, [f"/images/{name}/json" for name in pending])
                return [inspected(answer) for answer in answers if answer]
        found: list[Image] = []
        for start in range(0, len(pending), _INSPECTED_AT_ONCE):
            batch = pending[start : start + _INSPECTED_AT_ONCE]
            result = self.attempt("image", "inspect", "--", *batch)
            if "connect to the docker" in result.stderr.lower():
                raise BuildError(f"the engine went away: {shorten(result.stderr, 400)}")
            found += map(inspected, json.loads(result.stdout or "[]"))
        return found

    def stored(self, ids: Iterable[str]) -> dict[str, Image]:
        """The images of these ids that the engine keeps under their stored name."""
        wanted = set(ids)
        found = self.images(map(stored_name, wanted))
        return {one: replace(image, id=one) for image in found for one in image.stored_ids & wanted}

    def stored_image(self, image_id: str) -> Image | None:
        return self.stored([image_id]).get(image_id)

    def sizes_on_disk(self, ids: Iterable[str]) -> dict[str, int]:
        """The size on disk, by id, of each image that the engine has."""
        return {one: image.size for one, image in self.stored(ids).items()}

    def keep(self, name: str, is_private: bool = False, image_id: str = "") -> Image:
        """Gives an image its stored name, so that moving or pruning other tags leaves it.

        `image_id` is for an image that another kind of engine built, or a registry named.
        """
        image = self.image(name)
        if image is None:
            raise BuildError(f"the image {name} vanished from the engine.", "run again.")
        image = replace(image, id=image_id or image.id)
        if not image.is_stored:
            # The engine finds a name sooner than an id, but others can move a name that they know.
            source = name if is_private else image.engine_id
            if image.id != image.engine_id:
                self.tag(source, proof_name(image.id, image.engine_id))
            self.tag(source, stored_name(image.id))
        return image

    def tag(self, image: str, name: str) -> None:
        """Names an image. `name` ends in a tag."""
        repository, _, tag = name.rpartition(":")
        if not self._socket:
            self.run("tag", image, name)
        elif (
            api.ask(self._socket, "POST", f"/images/{image}/tag", repo=repository, tag=tag) is None
        ):
            raise BuildError(f"the image {image} vanished from the engine.", "run again.")

    def untag(self, *names: str) -> None:
        if not self._socket:
            self.attempt("rmi", *names)
            return
        for name in names:
            with suppress(BuildError):
                api.ask(self._socket, "DELETE", f"/images/{name}")

    def has_bridge(self) -> bool:
        if not self._socket:
            return not self.attempt("network", "inspect", "bridge").returncode
        try:
            return self._get("/networks/bridge") is not None
        except BuildError:
            return False

    def is_listening(self) -> bool:
        """Whether the engine answers on its socket. That is far quicker to ask than its version."""
        with suppress(BuildError):
            return bool(self._socket and api.ask(self._socket, "GET", "/_ping"))
        return False

    @cached_property
    def _socket(self) -> str:
        return api.socket_of(self.env)

    def _get(self, path: str) -> Any:
        answer = api.ask(self._socket, "GET", path)
        return None if answer is None else json.loads(answer)

    @property
    def is_on_this_machine(self) -> bool:
        """Whether the engine runs on this machine.

        Even then it may not see our files, as when we run in one of its containers.
        """
        if self._socket:
            return not self.is_other
        host = self.env.get("DOCKER_HOST") or self.run(
            "context", "inspect", "--format={{.Endpoints.docker.Host}}"
        )
        return host.startswith("unix://") and not self.is_other

    def can_build(self) -> bool:
        if not self.builder_name:
            return self.version() is not None
        return not self.builder_fault()

    def builder_fault(self) -> str:
        """Why the named builder cannot build. Empty if it can."""
        result = self.attempt_buildx("inspect", "--bootstrap", "--", self.builder_name)
        said = result.stderr if result.returncode else result.stdout.partition("\nError:")[2]
        lines = said.strip().splitlines() or ["buildx failed"]
        return (
            shorten(lines[-1 if result.returncode else 0], 300) if said or result.returncode else ""
        )

    @cached_property
    def platforms(self) -> frozenset[str]:
        """The platforms whose programs it can run, by itself or through the kernel's emulators."""
        said = self.attempt_buildx("inspect", "--bootstrap", "--", self.builder).stdout
        lines = " ".join(re.findall(r"(?m)^Platforms:(.*)", said))
        found = frozenset(map(normal_platform, re.findall(r"\w+/[\w/]+", lines)))
        # Debian's BuildKit runs this too, and does not list it.
        return found | {"linux/386"} if "linux/amd64" in found else found

    def attempt_buildx(
        self, *args: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        return _capture([*self.buildx, *args], self.env, cwd)

    @cached_property
    def has_containerd_store(self) -> bool:
        return "containerd.snapshotter" in str(self.info().get("DriverStatus"))

    def info(self) -> dict[str, Any]:
        if self._socket:
            return self._get("/info") or {}
        return dict(json.loads(self.run("info", "--format={{json .}}")))

    def registry_settings(self) -> DaemonSettings:
        """The daemon's settings for registries. None are set where no engine answers."""
        try:
            found = self.info().get("RegistryConfig") or {}
        except (BuildError, OSError):
            return DaemonSettings()
        hosts = [
            name for name, one in (found.get("IndexConfigs") or {}).items() if not one["Secure"]
        ]
        insecure = (*hosts, *(found.get("InsecureRegistryCIDRs") or ()))
        return DaemonSettings(insecure, tuple(found.get("Mirrors") or ()))

    @cached_property
    def builder(self) -> str:
        """The builder's name.

        By default the engine's own: no other kind can read the engine's images.
        """
        is_found = len(self.buildx) == 1 and os.access(self.buildx[0], os.X_OK)
        if not is_found and self.attempt_buildx("version").returncode:
            fix = "install Docker's buildx plugin (docker-buildx, or docker-buildx-plugin)."
            raise InputError("this Docker has no buildx.", fix)
        if self._socket and not self.builder_name:
            return "default"
        return self.builder_name or self.run("context", "show").strip()


def _selects_engine(name: str) -> bool:
    return name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")


def _capture(
    argv: list[str], env: Mapping[str, str], cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
