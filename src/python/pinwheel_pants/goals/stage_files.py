"""`package` for `stage_files`, from a process that Pants caches by the digest of the stage."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from pants.core.goals.package import BuiltPackage, BuiltPackageArtifact, PackageFieldSet
from pants.engine.fs import EMPTY_DIGEST, Digest
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule

from pinwheel.errors import BuildError
from pinwheel.execute.processes import process_settings
from pinwheel.graph.nodes import platform_word
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, Run
from pinwheel_pants.util_rules import buildable_targets, project_loading
from pinwheel_pants.util_rules.jobs import cached_process

_OUTPUT = "output"


@dataclass(frozen=True)
class FilesFieldSet(PackageFieldSet):
    required_fields = (types.StageAddressField, types.FilesOutputPathField)


async def _files_of(run: Run, project: PantsProject, node: str) -> Digest:
    for local in (False, True):
        image = await buildable_targets.stage_result(run, project, node, local)
        process = await cached_process(
            run,
            ["-m", "pinwheel.execute.stage_files", image.identity, _OUTPUT],
            description=f"Writing the files of {project.address_of(node)}",
            env={process_settings.RETRY: "1"} if local else {},
            output_directories=[_OUTPUT],
        )
        done = await bridge.execute(process)
        if done.exit_code != process_settings.UNAVAILABLE:
            break
    if done.exit_code:
        said = done.stderr.decode(errors="replace").strip() or "its image is gone."
        raise BuildError(f"{project.address_of(node)}: {said}")
    return await bridge.remove_prefix(done.output_digest, _OUTPUT)


@rule
async def package_files(field_set: FilesFieldSet, run: Run) -> BuiltPackage:
    target = (await bridge.targets([field_set.address]))[0]
    if await buildable_targets.left_out(run, target.address, target):
        return BuiltPackage(EMPTY_DIGEST, ())
    default = target.address.path_safe_spec.lstrip(".")
    folder = posixpath.normpath(target[types.FilesOutputPathField].value or default)
    if folder.startswith("/") or folder.split("/")[0] in ("..", "."):
        raise project_loading.bad_field(
            target, "`output_path` is not below dist/.", "name a folder there."
        )
    project, node = await buildable_targets.ready_node(run, target)
    await buildable_targets.stage_result(run, project, node)  # Its platforms side by side.
    digests, platforms = [], project.platforms_of(node)
    for platform, own in platforms.items():
        place = f"{folder}/{platform_word(platform)}" if len(platforms) > 1 else folder
        digests.append(await bridge.add_prefix(await _files_of(run, project, own), place))
    return BuiltPackage(await bridge.merge_digests(digests), (BuiltPackageArtifact(folder),))


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(PackageFieldSet, FilesFieldSet)]
