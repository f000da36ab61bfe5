"""`package`: images stay in the engine and leave a descriptor; wheels are files."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from pants.backend.docker.package_types import BuiltDockerImage
from pants.core.goals.package import (
    BuiltPackage,
    BuiltPackageArtifact,
    OutputPathField,
    PackageFieldSet,
)
from pants.engine.addresses import Address, UnparsedAddressInputs
from pants.engine.fs import EMPTY_DIGEST, FileContent
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllTargets, Target
from pants.engine.unions import UnionRule

from pinwheel.commands import package
from pinwheel.errors import PinwheelError
from pinwheel.execute.calls import call
from pinwheel.settings.verbs import PublishSettings
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run, WheelJob
from pinwheel_pants.subsystems import Publishing, values_of
from pinwheel_pants.util_rules import (
    buildable_targets,
    handover,
    library_targets,
    project_loading,
    stock_docker,
)

_NOTHING = BuiltPackage(EMPTY_DIGEST, ())


@dataclass(frozen=True)
class StageFieldSet(PackageFieldSet):
    required_fields = (types.StageSourcesField,)


@dataclass(frozen=True)
class ImageFieldSet(PackageFieldSet):
    required_fields = (types.StageAddressField, types.ImageTagsField)


@dataclass(frozen=True)
class WheelFieldSet(PackageFieldSet):
    required_fields = (types.StageAddressField, types.LocalVersionField)


@dataclass(frozen=True)
class IndexFieldSet(PackageFieldSet):
    required_fields = (types.WheelAddressesField,)


def _output_path(target: Target, file: str) -> str:
    given = target.get(OutputPathField).value if target.has_field(OutputPathField) else ""
    path = posixpath.normpath(posixpath.join(given or "", file))
    if path.startswith(("/", "../")):
        raise project_loading.bad_field(
            target, "`output_path` leaves dist/.", "name a folder below it."
        )
    return path


def image_file_path(target: Target) -> str:
    return _output_path(target, target.address.path_safe_spec.lstrip(".") + package.SUFFIX)


async def _described(target: Target, image: package.PackagedImage) -> BuiltPackage:
    stem, result = image_file_path(target).removesuffix(package.SUFFIX), image.result
    descriptor, *documents = (FileContent(stem + end, data) for end, data in image.files.items())
    lines = [f"  only in the shared store: {result.place}"] if result.place else []
    shown = tuple(lines or (f"  image {name}" for name in image.names))
    # A `docker_image` starts from the first tag, so that one names the content.
    tags = (image.lasting_name, *image.names)
    artifact = BuiltDockerImage(descriptor.path, shown, result.identity, tags)
    digest = await bridge.create_digest([descriptor, *documents])
    return BuiltPackage(digest, (artifact, *(BuiltPackageArtifact(one.path) for one in documents)))


@dataclass(frozen=True)
class AskedFor:
    """What the command line asks for.

    It stays equal from run to run, so that Pants does not ask again of each stage.
    """

    typed: frozenset[Address]  # Generated targets whose own address is on the command line.
    bases: frozenset[Address]  # What the targets of Pants' own Docker backend depend on.


@rule
async def find_asked_for(everything: AllTargets) -> AskedFor:
    specs = [spec for spec in await bridge.typed_specs() if "#" in spec]
    inputs = UnparsedAddressInputs(
        specs, owning_address=None, description_of_origin="CLI arguments"
    )
    typed, bases = await bridge.addresses(inputs), await stock_docker.bases(everything)
    return AskedFor(frozenset(typed), frozenset(bases))


@rule
async def package_stage(field_set: StageFieldSet, asked_for: AskedFor) -> BuiltPackage:
    address = field_set.address
    is_base = address in asked_for.bases
    # Under `::` or --changed-since, exporting every intermediate stage would help nobody.
    if not (is_base or address in asked_for.typed):
        return _NOTHING
    run, target = await bridge.current_run(), (await bridge.targets([address]))[0]
    if not is_base and await buildable_targets.left_out(run, address, target):
        return _NOTHING
    project, node = await buildable_targets.ready_node(run, target)
    return await _described(target, await handover.result(run, call(package.stage, project, node)))


async def _only_publishes() -> bool:
    goals = await bridge.typed_goals()
    return "publish" in goals and "package" not in goals


async def _is_unwanted(run: Run, target: Target, publish_skips: bool) -> bool:
    """Whether a target need not be built.

    Pants packages whatever it is asked to publish, before it learns what is skipped.
    """
    if await buildable_targets.left_out(run, target.address, target):
        return True
    return publish_skips and await _only_publishes()


async def _is_left_to_publish(publishing: PublishSettings) -> bool:
    """Whether a failure is left for `publish` to report.

    With `keep_going`, `publish` meets a failure again, and reports it beside the others.
    """
    return publishing.keep_going and await _only_publishes()


async def _image_package(run: Run, target: Target, is_base: bool) -> BuiltPackage:
    await buildable_targets.checked_node(target)
    image = await buildable_targets.ready(run, await library_targets.image_with_own_names(target))
    packaging = call(package.image, image, load=run.settings.load or is_base)
    return await _described(target, await handover.result(run, packaging))


@rule
async def package_image(
    field_set: ImageFieldSet,
    run: Run,
    options: Publishing,
    asked_for: AskedFor,
) -> BuiltPackage:
    publishing = values_of(options, PublishSettings)
    target = (await bridge.targets([field_set.address]))[0]
    is_base = target.address in asked_for.bases
    is_skipped = publishing.dry_run or not (await library_targets.image(target)).is_published
    if not is_base and await _is_unwanted(run, target, is_skipped):
        return _NOTHING
    try:
        return await _image_package(run, target, is_base)
    except PinwheelError:
        if not await _is_left_to_publish(publishing):
            raise
        return _NOTHING


@rule
async def package_wheel(field_set: WheelFieldSet, run: Run, options: Publishing) -> BuiltPackage:
    publishing = values_of(options, PublishSettings)
    target = (await bridge.targets([field_set.address]))[0]
    if await _is_unwanted(run, target, publishing.dry_run or publishing.keep_going):
        return _NOTHING
    (wheel,) = await bridge.wheels([WheelJob(run, target)])
    path, documents = _output_path(target, wheel.result.file), {}
    if run.settings.provenance:
        ready = await buildable_targets.ready(run, await library_targets.wheel(target))
        documents = await handover.result(run, call(package.wheel_documents, ready, wheel.result))
    beside = [FileContent(path + end, data) for end, data in documents.items()]
    digests = [await bridge.add_prefix(wheel.digest, posixpath.dirname(path))]
    digests += [await bridge.create_digest(beside)] if beside else []
    artifacts = (BuiltPackageArtifact(name) for name in (path, *(file.path for file in beside)))
    return BuiltPackage(await bridge.merge_digests(digests), tuple(artifacts))


@rule
async def package_index(_: IndexFieldSet) -> BuiltPackage:
    # Pants publishes only what can be packaged. The pages are made from the published ones.
    return _NOTHING


def rules() -> Iterable[Rule | UnionRule]:
    kinds = (StageFieldSet, ImageFieldSet, WheelFieldSet, IndexFieldSet)
    return [*collect_rules(), *(UnionRule(PackageFieldSet, kind) for kind in kinds)]
