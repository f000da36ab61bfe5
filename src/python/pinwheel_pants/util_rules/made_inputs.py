"""Makes the `inputs` of a Dockerfile: packages, and plain or generated files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pants.core.goals.package import PackageFieldSet
from pants.core.target_types import FileSourceField
from pants.core.util_rules.source_files import SourceFilesRequest
from pants.engine.fs import EMPTY_DIGEST, Digest, FileEntry
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import SourcesField, Target
from pants.engine.unions import UnionMembership

from pinwheel.commands.package import keep_input
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute.calls import job
from pinwheel.workspace import image_dependencies
from pinwheel.workspace.project import Project
from pinwheel_pants import bridge
from pinwheel_pants.requests import InputsRequest, PantsProject, ProjectWithInputs, Run
from pinwheel_pants.util_rules import inputs, project_loading
from pinwheel_pants.util_rules.jobs import in_sandbox

_FOLDER = "files"


async def with_inputs(run: Run, project: PantsProject) -> PantsProject:
    """The project with a folder for each input.

    Until then, no stage that reads one can be keyed.
    """
    return (
        (await bridge.make_inputs(InputsRequest(run, project))).project
        if project.inputs
        else project
    )


async def with_all_inputs(run: Run, project: Project) -> PantsProject:
    """The project with its own inputs, and those of every project that it rests on."""
    assert isinstance(project, PantsProject)
    made, pending = {project.name: await with_inputs(run, project)}, [project]
    while pending:
        for name in image_dependencies.linked_names(pending.pop()) - made.keys():
            made[name] = await with_inputs(run, project.others[name])
            pending.append(project.others[name])
    if not any(one.inputs for one in project.others.values()):
        return made[project.name]
    return image_dependencies.changed(project, lambda one: made.get(one.name, one))


async def _output(owner: Target, target: Target, unions: UnionMembership) -> Digest:
    kinds = (kind for kind in unions.get(PackageFieldSet) if kind.is_applicable(target))
    if packages := await bridge.packages(kind.create(target) for kind in kinds):
        return await bridge.merge_digests(package.digest for package in packages)
    request = SourceFilesRequest(
        [target.get(SourcesField)], for_sources_types=[FileSourceField], enable_codegen=True
    )
    digest = (await bridge.source_files(request)).snapshot.digest
    if digest == EMPTY_DIGEST:
        cause = f"`inputs` names {target.address}, a `{target.alias}` that gives no files."
        fix = "name a target that can be packaged, or one that holds or generates files."
        raise project_loading.bad_field(owner, cause, fix)
    return digest


@rule
async def make_project_inputs(request: InputsRequest, unions: UnionMembership) -> ProjectWithInputs:
    run, project = request.run, request.project
    (owner,), contexts = await bridge.targets([project.address]), dict(project.spec.contexts)
    for name in project.inputs:
        await inputs.closure(project, name)  # Refuses what would be a cycle.
        targets = await inputs.named(project, name)
        digest = await bridge.merge_digests([await _output(owner, t, unions) for t in targets])
        entries = await bridge.digest_entries(digest)
        executables = {e.path for e in entries if isinstance(e, FileEntry) and e.is_executable}
        keep = job("", keep_input, _FOLDER, executables)
        files = await bridge.add_prefix(digest, _FOLDER)
        folder = await in_sandbox(run, f"Keeping the input {name}", keep, files)
        contexts[name] = Ref("folder", folder)
    planned = project.replanned(replace(project.spec, contexts=contexts), {})
    return ProjectWithInputs(replace(planned, inputs={}))


def rules() -> Iterable[Rule]:
    return collect_rules()
