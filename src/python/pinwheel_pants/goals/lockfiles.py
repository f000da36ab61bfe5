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

from pinwheel.commands import locking, package_locking
from pinwheel.execute.calls import call, job
from pinwheel.project.project import Project
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import made_inputs, projects, scheduling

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
    _: GenerateOurLocks, run: Run, options: Pinwheel, everything: AllUnexpandedTargets
) -> GenerateLockfileResult:
    found = locking.parents_first(await projects.all_projects(everything))
    # Without their links, since each is locked by itself here.
    plain = [Project(one.recipe, one.context, one.overrides, one.plan) for one in found]
    package_locking.check_update(run.settings.update, plain)
    locks = await scheduling.result(
        run, job("Locking pins and bases", locking.lock_sources, plain, run.flavors)
    )
    if options.lock_packages:
        given = (plain, run.flavors, locks)
        locks = await scheduling.result(
            run, job("Locking Debian", package_locking.lock_bases, *given)
        )
    for one in found if options.lock_packages else ():
        for node in locking.open_stages(locks.applied(one), run.flavors):
            project = locks.applied(one)
            project.check([node])
            project = await made_inputs.with_all_inputs(run, project)
            lock_stage = call(package_locking.lock_stage, project, node, locks)
            locks = await scheduling.result(run, lock_stage)
    if report := package_locking.report(package_locking.changes(found, locks)):
        logger.info(report)
    files = locks.to_write(found)
    digest = await bridge.create_digest(FileContent(*item) for item in files.items())
    return GenerateLockfileResult(digest, _RESOLVE, ", ".join(sorted(files)) or "no file")


def rules() -> Iterable[Rule | UnionRule]:
    return [
        *collect_rules(),
        UnionRule(KnownUserResolveNamesRequest, KnownResolves),
        UnionRule(RequestedUserResolveNames, RequestedResolves),
        UnionRule(GenerateLockfile, GenerateOurLocks),
    ]
