"""Whether a run may build something with the network in place of its lock."""

from __future__ import annotations

from pinwheel.errors import BuildError
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup

FIX = "run `pants generate-lockfiles --resolve=pinwheel` or `pinwheel lock`."


def give_up_lock(session: Session, name: str, why: str, file: str = "") -> None:
    """Warns, or raises where only the locked result will do."""
    if session.settings.offline or session.settings.is_release:
        fix = f"name an archive, a shared store or a source that has its files, or {FIX}"
        raise BuildError(f"{name} cannot be built from its lock: {why}", fix, file)
    session.warnings.append(
        f"NOT LOCKED: {name} is built with the network and today's packages, and cannot be "
        f"published. The cause: {why} To mend it, {FIX}"
    )


def check_offline(session: Session, group: StageGroup) -> None:
    for node in group.nodes if session.settings.offline else ():
        if node.is_open:
            cause = f"{node.name} is not locked and needs the network, but this run is offline."
            raise BuildError(cause, FIX, group.dockerfile, node.stage.line)
