"""What a test asks of its containers, beside the image."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pinwheel.engine.buildx import csv_field
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, InputError
from pinwheel.text import shorten

_VOLUME = re.compile(r"([^@=]+@[^=]+)=(/[^:]*|\w[\w.-]+):(/[^:]+)")
_SIZE = re.compile(r"(\d{1,15})([kmgt]?)i?b?", re.IGNORECASE)
_MOST_ROLES = 64


@dataclass(frozen=True)
class Needs:
    """The fields of an `image_test` that shape its containers."""

    volumes: Sequence[str] = ()  # Each is NAME@VERSION=SOURCE:TARGET.
    rdma: bool = False
    shm_size: str = ""
    ipc: str = ""
    memlock: str = ""
    roles: Sequence[str] = ()
    hosts: int = 1

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Needs:
        """Takes the fields that are set, and refuses those that cannot work."""
        return cls().changed(values)

    def changed(self, values: Mapping[str, Any]) -> Needs:
        """Volumes are added, and any other value is replaced."""
        given = {f.name: values[f.name] for f in fields(self) if values.get(f.name) is not None}
        for name, value in given.items():
            usual = getattr(Needs, name)
            kind = list if usual == () else type(usual)
            is_list = isinstance(value, (list, tuple)) and all(type(one) is str for one in value)
            if not (is_list if kind is list else type(value) is kind):
                raise InputError(f"`{name}` has the wrong type.", f"give a {kind.__name__}.")
        given["volumes"] = (*self.volumes, *given.get("volumes", ()))
        given["roles"] = tuple(given.get("roles") or self.roles)
        needs = replace(self, **given)
        needs._check()
        return needs

    def _check(self) -> None:
        for volume in (volume for volume in self.volumes if not _VOLUME.fullmatch(volume)):
            fix = "write NAME@VERSION=SOURCE:/TARGET. SOURCE is a whole path or a Docker volume."
            raise InputError(f"{shorten(volume)!r} is no volume.", fix)
        for size in filter(None, (self.shm_size, self.memlock.replace("unlimited", ""))):
            if not _SIZE.fullmatch(size):
                raise InputError(f"{shorten(size)!r} is no size.", "write it as in 16g.")
        if self.ipc not in ("", "host", "private"):
            raise InputError(f"ipc cannot be {shorten(self.ipc)!r}.", "write host or private.")
        if self.ipc == "host" and self.shm_size:
            raise InputError("with the host's ipc, shm_size has no effect.", "give one of them.")
        names = {role.upper() for role in self.roles if re.fullmatch(r"\w+", role, re.ASCII)}
        if len(names) != len(self.roles) or len(names) > _MOST_ROLES:
            fix = f"give up to {_MOST_ROLES} different names of letters, digits and _."
            raise InputError(f"the roles cannot be {shorten(', '.join(self.roles))}.", fix)
        if not 1 <= self.hosts <= max(len(self.roles), 1):
            raise InputError(f"hosts cannot be {self.hosts}.", "give each host at least one role.")

    @property
    def keyed(self) -> Needs:
        """Its part of a pass's key. A volume counts by its name and version, wherever it is."""
        return replace(self, volumes=[_VOLUME.sub(r"\1:\3", volume) for volume in self.volumes])

    def flags(self, engine: Engine, has_gpus: bool) -> list[str]:
        """Those of `docker create`."""
        found = [_mount(engine, volume) for volume in self.volumes]
        # GPU libraries share more memory than Docker allows.
        if ipc := self.ipc or ("host" if has_gpus and not self.shm_size else ""):
            found.append(f"--ipc={ipc}")
        if self.shm_size:
            found.append(f"--shm-size={_bytes(self.shm_size)}")
        if self.memlock:
            limit = -1 if self.memlock == "unlimited" else _bytes(self.memlock)
            found.append(f"--ulimit=memlock={limit}:{limit}")
        return found


def _bytes(size: str) -> int:
    number, unit = _SIZE.findall(size)[0]
    return int(number) << 10 * " kmgt".index(unit.lower() or " ")


def _mount(engine: Engine, volume: str) -> str:
    """Docker would make a missing volume, and the test might pass on nothing."""
    name, source, target = _VOLUME.findall(volume)[0]
    kind = "bind" if source.startswith("/") else "volume"
    if kind == "volume" and engine.attempt("volume", "inspect", source).returncode:
        cause = f"the engine that runs the test has no volume {source}, for {name}."
        raise BuildError(cause, "create it there, or give a whole path.")
    place = f"{csv_field('source', source)},{csv_field('target', target)}"
    return f"--mount=type={kind},readonly,{place}" + ",volume-nocopy" * (kind == "volume")
