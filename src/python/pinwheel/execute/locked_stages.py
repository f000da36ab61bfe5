"""What happens when a lock cannot be kept to: a file is gone, or the stage has changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pinwheel.engine.buildx import KilledStepError, StepError
from pinwheel.errors import InputError, UnavailableError, WrongBytesError
from pinwheel.execute import context_files, package_lists, stage_cache
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.lock_policy import FIX, give_up_lock
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.packages.older_requests import requests_hash


def build_stage(
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Dependencies,
    options: BuildOptions,
    packages: Mapping[str, str] | None,
) -> Result | Missing:
    """Builds a stage under its lock. `packages` is what the stage installed when it was locked."""
    lacks_lock = any(dependency.lacks_lock for dependency in dependencies.values())
    result, names = None, (group.root.name, group.root.stage.name)
    if group.is_locked:
        try:
            result = stage_cache.build_stage(session, group, context, dependencies, options)
        except UnavailableError as error:
            give_up_lock(session, names, error.cause, group.dockerfile)
        except WrongBytesError as error:
            raise type(error)(
                error.cause, error.fix, group.dockerfile, group.root.stage.line
            ) from None
        except StepError as error:
            if isinstance(error, KilledStepError) or not _is_in_locked_step(group, error):
                raise
            if not lacks_lock:
                raise _with_fix(error) from None
            give_up_lock(
                session, names, "its files do not fit what it is built on.", group.dockerfile
            )
    if result is None:
        lacks_lock |= group.is_locked
        group = group.with_lock(None)
        result = package_lists.build_and_compare(
            session, group, context, dependencies, options, packages
        )
    if isinstance(result, Missing):
        return result
    caches = tuple({cache.key: cache for cache in session.compiler_caches}.values())
    return replace(result, lacks_lock=lacks_lock, compiler_caches=caches)


def check_older_requests(session: Session, groups: Iterable[StageGroup], context: str) -> None:
    """For entries of format 2. A release that only warned may have stored such a stage."""
    for group in (group for group in groups if group.is_locked and not session.settings.is_locking):
        files = context_files.in_workspace(session, group.dockerfile, context)
        for node in (node for node in group.nodes if node.lock and node.lock.requests):
            if node.lock and node.lock.requests != requests_hash(node, files):
                cause = f"{node.name} has changed since it was locked."
                raise InputError(cause, FIX, group.dockerfile, node.stage.line)


def _is_in_locked_step(group: StageGroup, error: StepError) -> bool:
    locked = (node for node in group.nodes if node.lock and node.name == error.node)
    return any(step.line == error.line for node in locked for step in node.stage.networked_steps)


def _with_fix(error: StepError) -> StepError:
    fix = f"this stage is locked, and has no network. If the step needs more than its lock, {FIX}"
    with_fix = StepError(error.cause, fix, error.file, error.line)
    with_fix.node, with_fix.shell = error.node, error.shell
    return with_fix
