"""Shares a builder's cores and memory among the stages that declare their compile jobs.

A stage gets its jobs once, for its whole build. So it takes all that it can use while others wait,
since a long compile would keep a small share for hours. Only the builds of one stage, as for two
architectures, split the builder: they take the same time.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from pinwheel import disk
from pinwheel.cache.pruning import parse_size
from pinwheel.engine import capacity, tickets
from pinwheel.engine.capacity import Capacity
from pinwheel.engine.client import Engine
from pinwheel.engine.render import JOBS_CONTEXT
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.text import size_text

_POLL_SECONDS = 0.05
_SHARE_FOR_COMPILERS = 7 / 8  # The rest of the memory is for the engine and for other steps.
_MOST_JOBS = 9999  # What the last part of an IPv6 address holds, read as a decimal number.


@dataclass(frozen=True)
class Demand:
    """What one call of BuildKit asks for."""

    bytes_each: int
    most: int = _MOST_JOBS
    stages_at_once: int = 1  # All are told the same number of jobs.


def demand_of(group: StageGroup) -> Demand | None:
    declared = {node.name: node.compile_jobs for node in group.nodes if node.compile_jobs}
    if not declared:
        return None
    # Stages that are built FROM one another run in turn. By its last stage, each such row's first.
    rows: dict[str, str] = {}
    with_jobs = set[str]()
    for node in group.nodes:
        rows[node.name] = rows.pop(node.inputs[0].name, node.name)
        if node.name in declared:
            with_jobs.add(rows[node.name])
    most = max(one.most or _MOST_JOBS for one in declared.values())
    return Demand(max(one.bytes_each for one in declared.values()), most, len(with_jobs))


def jobs_now(demand: Demand, whole: Capacity, free: Capacity, twins: int) -> int:
    """The jobs for each stage of a call, or 0 if it should wait.

    `twins` counts the builds of its stage that want the builder, itself among them.
    """

    def fitting(room: Capacity) -> int:
        return min(room.cores, room.memory_bytes // demand.bytes_each) // demand.stages_at_once

    share = max(1, min(math.ceil(fitting(whole) / twins), demand.most))
    if free == whole:
        return share
    return min(share, fitting(free)) if 2 * fitting(free) >= share else 0


def announced(session: Session, group: StageGroup) -> AbstractContextManager[None]:
    """Lets the other builds of a stage leave room for this one, which may come a moment later."""
    return tickets.held(_twins(session, group)) if demand_of(group) else nullcontext()


@contextmanager
def granted(session: Session, group: StageGroup, engine: Engine) -> Iterator[int]:
    """Waits until the group fits on the builder, and gives its number of jobs."""
    if not (demand := demand_of(group)):
        yield 1
        return
    whole = _capacity(session, engine)
    if demand.bytes_each > whole.memory_bytes:
        session.warnings.append(
            f"One job of {group.root.name} needs {size_text(demand.bytes_each)}, and the builder "
            f"has {size_text(whole.memory_bytes)} for compilers. It runs alone."
        )
    held = _folder(session) / f"on-{digest(engine.other_name)[:16]}"
    with ExitStack() as stack:
        while True:
            with session.waiting(), disk.locked(_folder(session) / "lock"):
                twins = len(tickets.numbers(_twins(session, group))) / (
                    len(session.settings.builders) or 1
                )
                if jobs := jobs_now(demand, whole, _free(whole, held), math.ceil(twins) or 1):
                    cores = jobs * demand.stages_at_once
                    stack.enter_context(tickets.held(held, cores, cores * demand.bytes_each))
                    break
            session.programs.raise_if_stopped()
            with session.waiting():
                time.sleep(_POLL_SECONDS)
        yield jobs


def flags(jobs: int, scratch: Path) -> list[str]:
    """The flags of buildx by which `nproc` in /dev/pinwheel prints this number."""
    script = resources.files("pinwheel.execute").joinpath("scripts/nproc").read_bytes()
    (folder := scratch / JOBS_CONTEXT).mkdir(exist_ok=True)
    (folder / "nproc").write_bytes(script)
    for path in (folder, folder / "nproc"):
        path.chmod(0o755)  # The step can run as any user.
    return [f"--build-context={JOBS_CONTEXT}={folder}", f"--add-host=pinwheel-jobs:::{jobs}"]


def _capacity(session: Session, engine: Engine) -> Capacity:
    settings, found = session.settings, capacity.of(engine)
    memory = parse_size(settings.builder_memory) if settings.builder_memory else found.memory_bytes
    return Capacity(settings.builder_cores or found.cores, int(memory * _SHARE_FOR_COMPILERS))


def _free(whole: Capacity, held: Path) -> Capacity:
    taken = tickets.numbers(held)
    cores, memory = (int(sum(one[index] for one in taken)) for index in (0, 1))
    return Capacity(whole.cores - cores, whole.memory_bytes - memory)


def _folder(session: Session) -> Path:
    return session.settings.cache_dir / "compile-jobs"


def _twins(session: Session, group: StageGroup) -> Path:
    return _folder(session) / f"for-{digest(group.dockerfile, group.root.stage.name)[:16]}"
