"""`generate-lockfiles`: pins, then bases, then the packages of each stage."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from pants.core.goals.generate_lockfiles import (
    GenerateLockfile,
    GenerateLockfileResult,
    KnownUserResolveNames,
    KnownUserResolveNamesRequest,
    RequestedUserResolveNames,
    UserGenerateLockfiles,
)
from pants.engine.fs import FileContent
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets
from pants.engine.unions import UnionRule

from pinwheel.commands.lock import lock
from pinwheel.execute.calls import call
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import handover, made_inputs, projects

logger = logging.getLogger(__name__)

_RESOLVE = "pinwheel"


class KnownResolves(KnownUserResolveNamesRequest):
    pass


class RequestedResolves(RequestedUserResolveNames):
    pass


@dataclass(frozen=True)
class GenerateOurLocks(GenerateLockfile):
    pass


@rule
async def known_resolves(_: KnownResolves) -> KnownUserResolveNames:
    return KnownUserResolveNames((_RESOLVE,), "[pinwheel]", RequestedResolves)


@rule
async def requested_resolves(_: RequestedResolves) -> UserGenerateLockfiles:
    return UserGenerateLockfiles([GenerateOurLocks(_RESOLVE, "", False)])


@rule(desc="Lock Pinwheel's pins, bases and packages")
async def generate_locks(
    _: GenerateOurLocks, run: Run, everything: AllUnexpandedTargets
) -> GenerateLockfileResult:
    found = await projects.all_projects(everything)
    if run.settings.lock_packages:
        found = [await made_inputs.with_all_inputs(run, project) for project in found]
    whole = {project.plan.dockerfile for project in found}
    locked = await handover.result(run, call(lock, found, whole))
    if locked.report:
        logger.info(locked.report)
    files = locked.files
    digest = await bridge.create_digest(FileContent(*item) for item in files.items())
    return GenerateLockfileResult(digest, _RESOLVE, ", ".join(sorted(files)) or "no file")


def rules() -> Iterable[Rule | UnionRule]:
    return [
        *collect_rules(),
        UnionRule(KnownUserResolveNamesRequest, KnownResolves),
        UnionRule(RequestedUserResolveNames, RequestedResolves),
        UnionRule(GenerateLockfile, GenerateOurLocks),
    ]
