"""What happens when a lock cannot be kept to: a file is gone, or the stage has changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pinwheel.engine.buildx import KilledStepError, StepError
from pinwheel.errors import InputError, UnavailableError, WrongBytesError
from pinwheel.execute import context_files, package_lists, stage_cache
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.cache_miss import Needs
from pinwheel.execute.lock_policy import MEND, give_up_lock
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.units import Unit
from pinwheel.packages.requirements import requests_hash


def build_stage(
    session: Session,
    unit: Unit,
    context: str,
    needs: Needs,
    options: BuildOptions,
    packages: Mapping[str, str] | None,
) -> Result | Missing:
    """`packages` is what the stage installed when it was locked."""
    lacks_lock = any(need.lacks_lock for need in needs.values())
    result, name = None, unit.root.name
    if unit.is_locked:
        try:
            result = stage_cache.build_stage(session, unit, context, needs, options)
        except UnavailableError as error:
            give_up_lock(session, name, error.cause, unit.dockerfile)
        except WrongBytesError as error:
            raise type(error)(
                error.cause, error.fix, unit.dockerfile, unit.root.stage.line
            ) from None
        except StepError as error:
            if isinstance(error, KilledStepError) or not _is_in_locked_step(unit, error):
                raise
            if not lacks_lock:
                raise _with_mend(error) from None
            give_up_lock(
                session, name, "its files do not fit what it is built on.", unit.dockerfile
            )
    if result is None:
        lacks_lock |= unit.is_locked
        unit = unit.with_lock(None)
        result = package_lists.build_and_compare(session, unit, context, needs, options, packages)
    if isinstance(result, Missing):
        return result
    caches = tuple({cache.key: cache for cache in session.compiler_caches}.values())
    return replace(result, lacks_lock=lacks_lock, compiler_caches=caches)


def check_requests(session: Session, units: Iterable[Unit], context: str) -> None:
    """An edit can make a step take less than it would with the network, and still succeed."""
    for unit in (unit for unit in units if unit.is_locked and not session.settings.is_locking):
        files = context_files.in_workspace(session, unit.dockerfile, context)
        for node in unit.nodes:
            if node.lock and node.lock.requests != requests_hash(node, files):
                cause = f"{node.name} has changed since its packages were locked."
                if session.settings.is_release:
                    raise InputError(cause, MEND, unit.dockerfile, node.stage.line)
                session.warnings.append(f"{cause} It gets only those. To update the lock, {MEND}")


def _is_in_locked_step(unit: Unit, error: StepError) -> bool:
    locked = (node for node in unit.nodes if node.lock and node.name == error.node)
    return any(step.line == error.line for node in locked for step in node.stage.networked_steps)


def _with_mend(error: StepError) -> StepError:
    fix = f"this stage is locked, and has no network. If the step needs more than its lock, {MEND}"
    mended = StepError(error.cause, fix, error.file, error.line)
    mended.node, mended.shell = error.node, error.shell
    return mended
