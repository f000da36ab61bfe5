"""`generate-lockfiles`: pins, then bases, then what the open stages install on those."""

from __future__ import annotations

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

from pinwheel.commands import locking
from pinwheel.project.project import Project
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import builds, made_inputs, projects
from pinwheel_pants.util_rules.jobs import run_plain_job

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
    found = await projects.all_projects(everything)
    # A job cannot be given Pants' addresses.
    plain = [Project(one.recipe, one.context, one.overrides, one.plan) for one in found]
    locks: locking.Locks
    locks = await run_plain_job(
        run, "Locking pins and bases", locking.lock_sources, plain, run.flavors
    )
    for project in found if options.lock_packages else ():
        project = locks.applied(project)
        if nodes := locking.open_stages(project, run.flavors):
            project.check(nodes)
            project = await made_inputs.with_inputs(run, project)
            packages = await builds.drive(run, project, locking.list_packages(project, nodes))
            locks = locks.with_packages(project.plan.dockerfile, packages)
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
