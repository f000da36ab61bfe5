"""`generate-lockfiles`: pins, then bases, then what the open stages install on those."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pants.core.goals.generate_lockfiles import (
    GenerateLockfile,
    GenerateLockfileResult,
    KnownUserResolveNames,
    KnownUserResolveNamesRequest,
    RequestedUserResolveNames,
    UserGenerateLockfiles,
)
from pants.engine.fs import FileContent, PathGlobs
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets
from pants.engine.unions import UnionRule
from pants.util.logging import LogLevel

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.release import installed, locking
from pinwheel.release.lock_file import Lock, lock_path
from pinwheel.release.results import Missing
from pinwheel_pants import bridge
from pinwheel_pants.requests import BuildRequest, Project, Run
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import builds, projects, supplies
from pinwheel_pants.util_rules.jobs import run_job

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


async def _lock_pins(run: Run, found: Sequence[Project]) -> dict[str, bytes]:
    nodes = (n for p in found for n in p.plan.closure(p.selected(run.flavors)))
    in_use = list({pin.name: pin for node in nodes for pin in node.pins}.values())
    used = {pin.file for pin in in_use}
    pins = {pin.file: pin for p in found for pin in p.recipe.pins if pin.file in used}
    flavors = list({f.file: f for p in found for f in p.recipe.flavors}.values())
    files = await bridge.read_files(PathGlobs([*pins, *(flavor.file for flavor in flavors)]))
    call = (locking.lock_pins, list(pins.values()), flavors, files, in_use)
    locked: dict[str, bytes] = await run_job(run, None, "Locking pins", LogLevel.INFO, *call)
    return {path: data for path, data in locked.items() if data != files[path]}


def _with_files(project: Project, files: Mapping[str, bytes], lock: Lock) -> Project:
    return project.replanned(locking.with_files(project.recipe, files, lock), {})


async def _packages(run: Run, project: Project) -> dict[str, Mapping[str, str]]:
    if any(unit.is_open for unit in project.units.closure(project.selected(run.flavors))):
        project = await supplies.supplied(run, project)
    units = [u for u in project.units.closure(project.selected(run.flavors)) if u.is_open]
    for unit in units:
        builds.check_stage(project, unit.root.name)
    await bridge.build(BuildRequest(run, project, Ref("stage", unit.root.name)) for unit in units)
    packages = {}
    for unit in units:
        result, found = await builds.build_stage(run, project, unit.root.name)
        call = (installed.added_by, unit, await builds.build_needs(run, project, unit), result)
        what = f"Listing the packages of {unit.root.name}"
        packages[unit.root.name] = added = await run_job(run, found, what, LogLevel.DEBUG, *call)
        if isinstance(added, Missing):
            raise BuildError(f"an image of {unit.root.name} was removed.", "run again.")
    return packages


@rule(desc="Lock Pinwheel's pins, bases and packages")
async def generate_locks(
    _: GenerateOurLocks, run: Run, options: Pinwheel, everything: AllUnexpandedTargets
) -> GenerateLockfileResult:
    found = await projects.all_projects(everything)
    files = await _lock_pins(run, found)
    for path in sorted({project.plan.dockerfile for project in found}):
        sharing = [project for project in found if project.plan.dockerfile == path]
        old = sharing[0].recipe.lock
        loose = [_with_files(project, files, Lock()) for project in sharing]
        kept = locking.still_used(old, [project.plan for project in loose])
        nodes = [n for p in loose for n in p.plan.closure(p.selected(run.flavors))]
        call = (locking.lock_bases, locking.bases_to_lock(kept, nodes, run.settings.refresh), path)
        new = await run_job(run, None, f"Locking the bases of {path}", LogLevel.INFO, *call)
        bases, packages = {**kept.bases, **new}, dict(kept.packages)
        for project in sharing if options.lock_packages else ():
            lock = Lock(bases, old.packages)
            packages.update(await _packages(run, _with_files(project, files, lock)))
        if Lock(bases, packages) != old:
            files[lock_path(path)] = Lock(bases, packages).dump()
    digest = await bridge.create_digest(FileContent(*item) for item in files.items())
    return GenerateLockfileResult(digest, _RESOLVE, ", ".join(sorted(files)) or "no file")


def rules() -> Iterable[Rule | UnionRule]:
    return [
        *collect_rules(),
        UnionRule(KnownUserResolveNamesRequest, KnownResolves),
        UnionRule(RequestedUserResolveNames, RequestedResolves),
        UnionRule(GenerateLockfile, GenerateOurLocks),
    ]
