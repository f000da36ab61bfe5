"""The cores and the memory that an engine's steps can have."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pinwheel.engine.client import Engine


@dataclass(frozen=True)
class Capacity:
    cores: int
    memory_bytes: int


def of(engine: Engine) -> Capacity:
    """An engine tells its machine's, also from inside a container that may use far less."""
    info = engine.info()
    whole = Capacity(info["NCPU"], info["MemTotal"])
    return within_control_groups(whole) if engine.is_on_this_machine else whole


def within_control_groups(whole: Capacity, root: Path = Path("/")) -> Capacity:
    """What the control groups of this process leave of a machine, in version 1 or 2."""
    cores, memory = whole.cores, whole.memory_bytes
    for folder in _control_groups(root):
        memory = min([memory, *_numbers(folder, "memory.max", "memory.limit_in_bytes")])
        share = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(share) == 2:  # Without a limit, only the period is a number.
            cores = min(cores, math.ceil(share[0] / share[1]))
    return Capacity(cores, memory)


def _control_groups(root: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / one for one in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
