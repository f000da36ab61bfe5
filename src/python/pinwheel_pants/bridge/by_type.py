"""For Pants 2.17, which finds a rule by the types in a `Get`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pants.core.goals.package import BuiltPackage, EnvironmentAwarePackageRequest, PackageFieldSet
from pants.core.goals.test import ShowOutput, TestResult
from pants.core.util_rules.source_files import SourceFiles, SourceFilesRequest
from pants.engine.addresses import Address, Addresses, UnparsedAddressInputs
from pants.engine.env_vars import EnvironmentVars, EnvironmentVarsRequest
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
from pants.engine.internals.build_files import (
    AddressFamilyDir,
    BuildFileOptions,
    OptionalAddressFamily,
)
from pants.engine.internals.graph import Owners, OwnersRequest
from pants.engine.internals.mapper import AddressMap
from pants.engine.internals.options_parsing import _Options
from pants.engine.process import (
    FallibleProcessResult,
    InteractiveProcess,
    InteractiveProcessResult,
    Process,
)
from pants.engine.rules import Effect, Get, MultiGet, Rule
from pants.engine.target import (
    Dependencies,
    DependenciesRequest,
    SourcesField,
    Target,
    Targets,
    TransitiveTargets,
    TransitiveTargetsRequest,
    UnexpandedTargets,
)
from pants.engine.unions import UnionRule

from pinwheel_pants import requests


async def paths(globs: PathGlobs) -> Paths:
    return await Get(Paths, PathGlobs, globs)


async def read_files(globs: PathGlobs) -> dict[str, bytes]:
    contents = await Get(DigestContents, PathGlobs, globs)
    return {file.path: file.content for file in contents}


async def glob_digest(globs: PathGlobs) -> Digest:
    return await Get(Digest, PathGlobs, globs)


async def create_digest(files: Iterable[FileContent]) -> Digest:
    return await Get(Digest, CreateDigest(files))


async def merge_digests(digests: Iterable[Digest]) -> Digest:
    return await Get(Digest, MergeDigests(digests))


async def add_prefix(digest: Digest, prefix: str) -> Digest:
    return await Get(Digest, AddPrefix(digest, prefix))


async def remove_prefix(digest: Digest, prefix: str) -> Digest:
    return await Get(Digest, RemovePrefix(digest, prefix))


async def snapshot(digest: Digest) -> Snapshot:
    return await Get(Snapshot, Digest, digest)


async def digest_contents(digest: Digest) -> DigestContents:
    return await Get(DigestContents, Digest, digest)


async def digest_entries(digest: Digest) -> DigestEntries:
    return await Get(DigestEntries, Digest, digest)


async def source_files(request: SourceFilesRequest) -> SourceFiles:
    return await Get(SourceFiles, SourceFilesRequest, request)


async def environment(names: Sequence[str]) -> EnvironmentVars:
    return await Get(EnvironmentVars, EnvironmentVarsRequest(names))


async def execute(process: Process) -> FallibleProcessResult:
    return await Get(FallibleProcessResult, Process, process)


async def interact(process: InteractiveProcess) -> InteractiveProcessResult:
    return await Effect(InteractiveProcessResult, InteractiveProcess, process)


async def packages(field_sets: Iterable[PackageFieldSet]) -> Sequence[BuiltPackage]:
    return await MultiGet(
        Get(BuiltPackage, EnvironmentAwarePackageRequest(one)) for one in field_sets
    )


async def typed_specs() -> list[str]:
    """The specs of the command line.

    `Specs` does not reach the rules of a union, such as those that package.
    """
    parsed = await Get(_Options, {})
    return [spec for spec in parsed.options.specs if not spec.startswith("-")]


async def typed_goals() -> list[str]:
    parsed = await Get(_Options, {})
    return list(parsed.options.goals)


async def addresses(inputs: UnparsedAddressInputs) -> Addresses:
    return await Get(Addresses, UnparsedAddressInputs, inputs)


async def targets(wanted: Iterable[Address]) -> Sequence[Target]:
    return await Get(UnexpandedTargets, Addresses(wanted))


async def expanded_targets(wanted: Iterable[Address]) -> Sequence[Target]:
    return await Get(Targets, Addresses(wanted))


async def dependencies(of: Iterable[Target]) -> list[Address]:
    found = await MultiGet(
        Get(Addresses, DependenciesRequest(target[Dependencies])) for target in of
    )
    return [address for some in found for address in some]


async def transitive_targets(roots: Iterable[Address]) -> TransitiveTargets:
    return await Get(TransitiveTargets, TransitiveTargetsRequest(roots))


async def all_behind(roots: Iterable[Address]) -> TransitiveTargets:
    """The transitive targets, following fields such as `execution_dependencies` too."""
    request = TransitiveTargetsRequest(roots, include_special_cased_deps=True)
    return await Get(TransitiveTargets, TransitiveTargetsRequest, request)


async def owners(files: Iterable[str]) -> list[Address]:
    return list(await Get(Owners, OwnersRequest(tuple(files))))


async def build_files() -> BuildFileOptions:
    return await Get(BuildFileOptions, {})


async def address_families(folders: Iterable[str]) -> Sequence[OptionalAddressFamily]:
    return await MultiGet(Get(OptionalAddressFamily, AddressFamilyDir(name)) for name in folders)


def source_globs(field: SourcesField) -> tuple[Sequence[str], Sequence[str]]:
    """What it includes and excludes, from the build root."""
    return field.filespec["includes"], field.filespec.get("excludes", ())


def parse_build_file(file: FileContent, *more: Any) -> AddressMap:
    return AddressMap.parse(file.path, file.content.decode(), *more)


def test_result(
    result: FallibleProcessResult, address: Address, output: ShowOutput, reports: Snapshot
) -> TestResult:
    return TestResult.from_fallible_process_result(result, address, output, xml_results=reports)


async def parse(request: requests.ParseRequest) -> requests.Declarations:
    return await Get(requests.Declarations, requests.ParseRequest, request)


async def projects(
    generators: Iterable[Target], linked: bool = False
) -> Sequence[requests.PantsProject]:
    return await MultiGet(
        Get(requests.PantsProject, requests.ProjectRequest(target, linked)) for target in generators
    )


async def today() -> requests.Today:
    return await Get(requests.Today, requests.TodayRequest())


async def all_projects() -> requests.AllProjects:
    return await Get(requests.AllProjects, requests.AllProjectsRequest())


async def bake_targets(request: requests.BakeRequest) -> requests.BakeTargets:
    return await Get(requests.BakeTargets, requests.BakeRequest, request)


async def make_inputs(request: requests.InputsRequest) -> requests.ProjectWithInputs:
    return await Get(requests.ProjectWithInputs, requests.InputsRequest, request)


async def wait(request: requests.WaitRequest) -> requests.Waited:
    return await Get(requests.Waited, requests.WaitRequest, request)


async def current_run() -> requests.Run:
    current = await Get(requests.CurrentRun, requests.CurrentRunRequest())
    return current.run


async def library() -> requests.Library:
    return await Get(requests.Library, requests.LibraryRequest())


async def wheels(jobs: Iterable[requests.WheelJob]) -> Sequence[requests.Wheel]:
    return await MultiGet(Get(requests.Wheel, requests.WheelJob, job) for job in jobs)


def rules() -> Iterable[Rule | UnionRule]:
    return ()
