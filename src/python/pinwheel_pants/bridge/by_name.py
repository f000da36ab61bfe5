"""For Pants 2.32 and later, where a rule is called by its name.

Our rules call each other in circles, which imports cannot follow. So each has a polymorphic
stand-in here, and Pants finds the real rule by the types of its request and its result.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from pants.core.goals.package import (
    BuiltPackage,
    EnvironmentAwarePackageRequest,
    PackageFieldSet,
    environment_aware_package,
)
from pants.core.goals.test import ShowOutput, TestResult
from pants.core.util_rules.env_vars import environment_vars_subset
from pants.core.util_rules.source_files import (
    SourceFiles,
    SourceFilesRequest,
    determine_source_files,
)
from pants.engine import intrinsics
from pants.engine.addresses import Address, Addresses, UnparsedAddressInputs
from pants.engine.env_vars import EnvironmentVars, EnvironmentVarsRequest
from pants.engine.environment import EnvironmentName
from pants.engine.fs import (
    AddPrefix,
    CreateDigest,
    Digest,
    DigestContents,
    DigestEntries,
    FileContent,
    MergeDigests,
    PathGlobs,
    Paths,
    RemovePrefix,
    Snapshot,
)
from pants.engine.internals import graph
from pants.engine.internals.build_files import (
    AddressFamilyDir,
    BuildFileOptions,
    OptionalAddressFamily,
    extract_build_file_options,
    parse_address_family,
)
from pants.engine.internals.graph import OwnersRequest
from pants.engine.internals.mapper import AddressMap
from pants.engine.internals.options_parsing import parse_options
from pants.engine.process import (
    FallibleProcessResult,
    InteractiveProcess,
    InteractiveProcessResult,
    Process,
)
from pants.engine.rules import Rule, collect_rules, concurrently, implicitly, rule
from pants.engine.target import (
    AlwaysTraverseDeps,
    Dependencies,
    DependenciesRequest,
    SourcesField,
    Target,
    TransitiveTargets,
    TransitiveTargetsRequest,
)
from pants.engine.unions import UnionRule, union
from pants.version import PANTS_SEMVER

from pinwheel_pants import requests


@union(in_scope_types=[EnvironmentName])
class _Request:
    pass


@rule(polymorphic=True)
async def _declarations(request: _Request, environment: EnvironmentName) -> requests.Declarations:
    raise NotImplementedError


@rule(polymorphic=True)
async def _project(request: _Request, environment: EnvironmentName) -> requests.PantsProject:
    raise NotImplementedError


@rule(polymorphic=True)
async def _with_inputs(
    request: _Request, environment: EnvironmentName
) -> requests.ProjectWithInputs:
    raise NotImplementedError


@rule(polymorphic=True)
async def _waited(request: _Request, environment: EnvironmentName) -> requests.Waited:
    raise NotImplementedError


@rule(polymorphic=True)
async def _today(request: _Request, environment: EnvironmentName) -> requests.Today:
    raise NotImplementedError


@rule(polymorphic=True)
async def _all_projects(request: _Request, environment: EnvironmentName) -> requests.AllProjects:
    raise NotImplementedError


@rule(polymorphic=True)
async def _bake_targets(request: _Request, environment: EnvironmentName) -> requests.BakeTargets:
    raise NotImplementedError


@rule(polymorphic=True)
async def _current_run(request: _Request, environment: EnvironmentName) -> requests.CurrentRun:
    raise NotImplementedError


@rule(polymorphic=True)
async def _library(request: _Request, environment: EnvironmentName) -> requests.Library:
    raise NotImplementedError


@rule(polymorphic=True)
async def _wheel(request: _Request, environment: EnvironmentName) -> requests.Wheel:
    raise NotImplementedError


async def paths(globs: PathGlobs) -> Paths:
    return await intrinsics.path_globs_to_paths(globs)


async def read_files(globs: PathGlobs) -> dict[str, bytes]:
    contents = await intrinsics.get_digest_contents(await intrinsics.path_globs_to_digest(globs))
    return {file.path: file.content for file in contents}


async def glob_digest(globs: PathGlobs) -> Digest:
    return await intrinsics.path_globs_to_digest(globs)


async def create_digest(files: Iterable[FileContent]) -> Digest:
    return await intrinsics.create_digest(CreateDigest(files))


async def merge_digests(digests: Iterable[Digest]) -> Digest:
    return await intrinsics.merge_digests(MergeDigests(digests))


async def add_prefix(digest: Digest, prefix: str) -> Digest:
    return await intrinsics.add_prefix(AddPrefix(digest, prefix))


async def remove_prefix(digest: Digest, prefix: str) -> Digest:
    return await intrinsics.remove_prefix(RemovePrefix(digest, prefix))


async def snapshot(digest: Digest) -> Snapshot:
    return await intrinsics.digest_to_snapshot(digest)


async def digest_contents(digest: Digest) -> DigestContents:
    return await intrinsics.get_digest_contents(digest)


async def digest_entries(digest: Digest) -> DigestEntries:
    return await intrinsics.get_digest_entries(digest)


async def source_files(request: SourceFilesRequest) -> SourceFiles:
    return await determine_source_files(request)


async def environment(names: Sequence[str]) -> EnvironmentVars:
    return await environment_vars_subset(EnvironmentVarsRequest(names), **implicitly())


async def execute(process: Process) -> FallibleProcessResult:
    return await intrinsics.execute_process(process, **implicitly())


async def interact(process: InteractiveProcess) -> InteractiveProcessResult:
    return await intrinsics.run_interactive_process(process)


async def packages(field_sets: Iterable[PackageFieldSet]) -> Sequence[BuiltPackage]:
    return await concurrently(
        environment_aware_package(EnvironmentAwarePackageRequest(one)) for one in field_sets
    )


async def typed_specs() -> list[str]:
    """The specs of the command line.

    `Specs` does not reach the rules of a union, such as those that package.
    """
    parsed = await parse_options(**implicitly())
    return [spec for spec in parsed.options.specs if not spec.startswith("-")]


async def typed_goals() -> list[str]:
    parsed = await parse_options(**implicitly())
    return list(parsed.options.goals)


async def addresses(inputs: UnparsedAddressInputs) -> Addresses:
    return await graph.resolve_unparsed_address_inputs(inputs, **implicitly())


async def targets(wanted: Iterable[Address]) -> Sequence[Target]:
    return await graph.resolve_unexpanded_targets(Addresses(wanted))


async def expanded_targets(wanted: Iterable[Address]) -> Sequence[Target]:
    return await graph.resolve_targets(**implicitly(Addresses(wanted)))


async def dependencies(of: Iterable[Target]) -> list[Address]:
    found = await concurrently(
        graph.resolve_dependencies(DependenciesRequest(target[Dependencies]), **implicitly())
        for target in of
    )
    return [address for some in found for address in some]


async def transitive_targets(roots: Iterable[Address]) -> TransitiveTargets:
    return await graph.transitive_targets(TransitiveTargetsRequest(roots), **implicitly())


async def all_behind(roots: Iterable[Address]) -> TransitiveTargets:
    request = TransitiveTargetsRequest(roots, should_traverse_deps_predicate=AlwaysTraverseDeps())
    return await graph.transitive_targets(request, **implicitly())


async def owners(files: Iterable[str]) -> list[Address]:
    return list(await graph.find_owners(OwnersRequest(tuple(files)), **implicitly()))


async def build_files() -> BuildFileOptions:
    return await extract_build_file_options(**implicitly())


async def address_families(folders: Iterable[str]) -> Sequence[OptionalAddressFamily]:
    return await concurrently(
        parse_address_family(AddressFamilyDir(name), **implicitly()) for name in folders
    )


def source_globs(field: SourcesField) -> tuple[Sequence[str], Sequence[str]]:
    return field.filespec.includes, field.filespec.excludes


def parse_build_file(file: FileContent, *more: Any) -> AddressMap:
    if PANTS_SEMVER.release >= (2, 34):
        more = (ast.parse(file.content, file.path), *more)
    return AddressMap.parse(file.path, file.content.decode(), *more)


def test_result(
    result: FallibleProcessResult, address: Address, output: ShowOutput, reports: Snapshot
) -> TestResult:
    return TestResult.from_fallible_process_result((result,), address, output, xml_results=reports)


async def parse(request: requests.ParseRequest) -> requests.Declarations:
    return await _declarations(**implicitly({request: _Request}))


async def projects(
    generators: Iterable[Target], linked: bool = False
) -> Sequence[requests.PantsProject]:
    return await concurrently(
        _project(**implicitly({requests.ProjectRequest(target, linked): _Request}))
        for target in generators
    )


async def today() -> requests.Today:
    return await _today(**implicitly({requests.TodayRequest(): _Request}))


async def all_projects() -> requests.AllProjects:
    return await _all_projects(**implicitly({requests.AllProjectsRequest(): _Request}))


async def bake_targets(request: requests.BakeRequest) -> requests.BakeTargets:
    return await _bake_targets(**implicitly({request: _Request}))


async def make_inputs(request: requests.InputsRequest) -> requests.ProjectWithInputs:
    return await _with_inputs(**implicitly({request: _Request}))


async def wait(request: requests.WaitRequest) -> requests.Waited:
    return await _waited(**implicitly({request: _Request}))


async def current_run() -> requests.Run:
    current = await _current_run(**implicitly({requests.CurrentRunRequest(): _Request}))
    return current.run


async def library() -> requests.Library:
    return await _library(**implicitly({requests.LibraryRequest(): _Request}))


async def wheels(jobs: Iterable[requests.WheelJob]) -> Sequence[requests.Wheel]:
    return await concurrently(_wheel(**implicitly({job: _Request})) for job in jobs)


def rules() -> Iterable[Rule | UnionRule]:
    many = (
        *(
            requests.ParseRequest,
            requests.ProjectRequest,
            requests.WaitRequest,
            requests.CurrentRunRequest,
            requests.LibraryRequest,
        ),
        *(
            requests.InputsRequest,
            requests.WheelJob,
            requests.AllProjectsRequest,
            requests.TodayRequest,
            requests.BakeRequest,
        ),
    )
    return [*collect_rules(), *(UnionRule(_Request, kind) for kind in many)]
