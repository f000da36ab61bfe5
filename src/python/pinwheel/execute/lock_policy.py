"""When a run may use the network though its Dockerfile has a lock: only where a person said so."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from pinwheel.errors import BuildError, InputError
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.packages.requests import Request, are_locked
from pinwheel.workspace.project import Project

FIX = "run `pants generate-lockfiles --resolve=pinwheel` or `pinwheel lock`."


def give_up_lock(session: Session, names: Sequence[str], why: str, file: str = "") -> None:
    """Raises, unless `unlocked_fallback` has one of these names of a stage or a base."""
    settings, name = session.settings, names[0]
    if settings.offline or settings.is_release or not {*names} & {*settings.unlocked_fallback}:
        fix = f"name an archive, a shared store or a source that has its files, or {FIX}"
        raise BuildError(f"{name} cannot be built from its lock: {why}", fix, file)
    session.events.append(Event("unlocked", name))
    session.warnings.append(
        f"NOT LOCKED: {name} is built with the network and today's packages, and cannot be "
        f"published. The cause: {why} To mend it, {FIX}"
    )


def check_offline(session: Session, group: StageGroup) -> None:
    for node in group.nodes if session.settings.offline else ():
        if node.is_open:
            cause = f"{node.name} is not locked and needs the network, but this run is offline."
            raise BuildError(cause, FIX, group.dockerfile, node.stage.line)


def require_listed(project: Project, groups: Iterable[StageGroup]) -> None:
    """Refuses a stage with the network of which the lock says nothing, as after a rename."""
    lock, every = project.spec.lock, [flavor.name for flavor in project.spec.flavors]
    for group in groups if lock.is_binding else ():
        flavors = project.flavors[group.root.name]
        if lock.lists_as_open(group.root) or (
            flavors and not any(lock.binds(flavor, every) for flavor in flavors)
        ):
            continue
        for node in (node for node in group.nodes if node.is_open and not lock.lists_as_open(node)):
            raise InputError(_why_unlisted(project, node), FIX, group.dockerfile, node.stage.line)


def _why_unlisted(project: Project, node: Node) -> str:
    if not (entry := project.spec.lock.files.get(node.name)):
        return f"{node.name} uses the network, and the lock has no stage of that name."
    if node.stage.can_be_locked:
        return f"{node.name} is locked for {entry.platform}, and not for {node.stage.platform}."
    return f"{node.name} has changed since it was locked: it now downloads with ADD."


def require_same_requests(
    node: Node, locked: Collection[str], requests: Sequence[Request], dockerfile: str
) -> None:
    """Refuses a stage whose steps no longer ask for what they were locked with."""
    if not are_locked(requests, locked):
        new = (one.line for one in requests if one.names_a_manager and one.hash not in locked)
        cause = f"{node.name} has changed since it was locked: in a step, or in what that reads."
        raise InputError(cause, FIX, dockerfile, next(new, node.stage.line))
