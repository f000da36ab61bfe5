"""`package`: images stay in the engine and leave a descriptor; wheels are files."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pants.core.goals.package import BuiltPackage, BuiltPackageArtifact, PackageFieldSet
from pants.engine.addresses import Address, UnparsedAddressInputs
from pants.engine.fs import EMPTY_DIGEST, FileContent
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule
from pants.util.logging import LogLevel

from pinwheel.builder.engine import stored_name
from pinwheel.release import tags
from pinwheel.release.results import Result
from pinwheel.release.wheels import WheelSpec, build_wheel
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import builds, naming, projects
from pinwheel_pants.util_rules.jobs import OUTPUT, run_job

_NOTHING = BuiltPackage(EMPTY_DIGEST, ())
_DESCRIPTOR_FORMAT = 1


@dataclass(frozen=True)
class StageFieldSet(PackageFieldSet):
    required_fields = (types.StageSourcesField,)


@dataclass(frozen=True)
class ImageFieldSet(PackageFieldSet):
    required_fields = (types.StageAddressField, types.ImageTagsField)


@dataclass(frozen=True)
class WheelFieldSet(PackageFieldSet):
    required_fields = (types.StageAddressField, types.LocalVersionField)


async def _described(address: Address, image: Result, names: tuple[str, ...]) -> BuiltPackage:
    path = f"{address.path_safe_spec.lstrip('.')}.image.json"
    descriptor = {
        "format": _DESCRIPTOR_FORMAT,
        "digest": image.identity,
        "names": names,
        "plan_key": image.plan_key,
        "build_key": image.build_key,
    }
    content = FileContent(path, f"{json.dumps(descriptor, indent=2)}\n".encode())
    artifact = BuiltPackageArtifact(path, tuple(f"  image {name}" for name in names))
    return BuiltPackage(await bridge.create_digest([content]), (artifact,))


@rule
async def package_stage(field_set: StageFieldSet, run: Run) -> BuiltPackage:
    # Under `::` or --changed-since, exporting every intermediate stage would help nobody.
    address = field_set.address
    spelt = [
        spec for spec in await bridge.typed_specs() if spec.endswith(f"#{address.generated_name}")
    ]
    inputs = UnparsedAddressInputs(
        spelt, owning_address=None, description_of_origin="CLI arguments"
    )
    if address not in await bridge.addresses(inputs):
        return _NOTHING
    target = (await bridge.targets([address]))[0]
    if await builds.left_out(run, address, target):
        return _NOTHING
    image, _ = await builds.build_image(run, target)
    return await _described(address, image, (stored_name(image.identity),))


@rule
async def package_image(field_set: ImageFieldSet, run: Run) -> BuiltPackage:
    target = (await bridge.targets([field_set.address]))[0]
    if await builds.left_out(run, target.address, target):
        return _NOTHING
    names = await naming.image_names(target)
    image, found = await builds.build_image(run, target)
    if missing := tags.missing_names(image, names):
        what = f"Tagging {target.address}"
        await run_job(run, found.engine, what, LogLevel.DEBUG, tags.apply_names, image, missing)
    return await _described(target.address, image, names)


@rule
async def package_wheel(field_set: WheelFieldSet, run: Run) -> BuiltPackage:
    target = (await bridge.targets([field_set.address]))[0]
    if await builds.left_out(run, target.address, target):
        return _NOTHING
    image, found = await builds.build_image(run, target)
    spec = WheelSpec(
        stage=(await projects.stage_of(target)).spec,
        local=target[types.LocalVersionField].value or "",
        architectures=target[types.ArchitecturesField].value or (),
        platform=target[types.PlatformTagField].value,
    )
    what = f"Retagging and auditing {target.address}"
    wheel, digest = await run_job(
        run, found.engine, what, LogLevel.DEBUG, build_wheel, spec, image.identity, Path(OUTPUT)
    )
    await builds.report_result(run, target.address.spec, wheel)
    return BuiltPackage(
        await bridge.remove_prefix(digest, OUTPUT), (BuiltPackageArtifact(wheel.file),)
    )


def rules() -> Iterable[Rule | UnionRule]:
    kinds = (StageFieldSet, ImageFieldSet, WheelFieldSet)
    return [*collect_rules(), *(UnionRule(PackageFieldSet, kind) for kind in kinds)]
