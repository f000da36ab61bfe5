"""The generators: stages from a Dockerfile, and images, wheels and tests from its flavors."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pants.base.build_root import BuildRoot
from pants.core.target_types import FileTarget
from pants.engine.addresses import Address
from pants.engine.fs import PathGlobs
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import GeneratedTargets, GenerateTargetsRequest, Target
from pants.engine.unions import UnionMembership, UnionRule

from pinwheel.errors import suggest
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.project import ownership
from pinwheel.project.flavors import Flavor
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project
from pinwheel_pants.util_rules import projects
from pinwheel_pants.util_rules.outer_files import is_outside


class GenerateStages(GenerateTargetsRequest[types.DockerfileStages]):
    generate_from = types.DockerfileStages


class GenerateImages(GenerateTargetsRequest[types.ReleaseImages]):
    generate_from = types.ReleaseImages


class GenerateWheels(GenerateTargetsRequest[types.KernelWheels]):
    generate_from = types.KernelWheels


class GenerateTests(GenerateTargetsRequest[types.ImageTestsGenerator]):
    generate_from = types.ImageTestsGenerator


def _target(
    request: GenerateTargetsRequest[Any], unions: UnionMembership, name: str, **fields: object
) -> Target:
    target: Target = request.generator.generated_target_cls(
        {**request.template, **fields},
        request.template_address.create_generated(name),
        unions,
        description_of_origin=request.generator.description_of_origin,
    )
    return target


@rule
async def generate_stages(
    request: GenerateStages, unions: UnionMembership, root: BuildRoot
) -> GeneratedTargets:
    project = (await bridge.projects([request.generator]))[0]
    owned = ownership.Ownership(project.recipe, project.context, Path(root.path))
    # The library follows links on the disk itself. Asking for them makes pantsd watch them.
    await bridge.paths(PathGlobs(owned.named_paths(project.plan.nodes.values())))
    folder = request.generator.address.spec_path or "."
    generated = []
    for node in project.plan.nodes.values():
        globs = owned.globs(node, project.flavors[node.name])
        sources = [
            posixpath.relpath(glob, folder) for glob in globs if not is_outside(glob, folder)
        ]
        generated.append(_target(request, unions, node.name, sources=sources))
    return GeneratedTargets(request.generator, generated)


async def _roots(generator: Target) -> tuple[Project, list[tuple[Root, Flavor]]]:
    spec = generator[types.StagesAddressField].value or ""
    found = await projects.resolve(generator, "dockerfile", [spec], (types.DockerfileStages,))
    project = (await bridge.projects(found))[0]
    stage = (generator[types.StageNameField].value or "").lower()
    stages = [text.label for text in project.recipe.dockerfile.stages]
    if not project.recipe.flavors:
        fix = f'write a `{generator.alias[:-1]}` with stage="{spec}#{stage}".'
        raise projects.bad_field(generator, f"{project.address} has no flavors.", fix)
    if stage not in stages:
        raise projects.bad_field(generator, f"there is no stage {stage}.", suggest(stage, stages))
    return project, roots_in(project, generator)


def roots_in(project: Project, generator: Target) -> list[tuple[Root, Flavor]]:
    """One for each target of a `release_images` or a `kernel_wheels`."""
    stage = (generator[types.StageNameField].value or "").lower()
    is_image = isinstance(generator, types.ReleaseImages)
    listing = (f for f in project.recipe.flavors if stage in (f.images if is_image else f.wheels))
    flavors = {flavor.name: flavor for flavor in listing}
    roots = [(root, flavors.get(root.labels.get(FLAVOR, ""))) for root in project.plan.roots]
    return [
        (root, flavor)
        for root, flavor in roots
        if flavor
        and root.stage == stage
        and (ARCH in root.labels) == (is_image and bool(flavor.architectures))
    ]


def _absolute(address: Address) -> str:
    return "//" + address.spec.removeprefix("//")


@rule
async def generate_images(request: GenerateImages, unions: UnionMembership) -> GeneratedTargets:
    project, roots = await _roots(request.generator)
    images = (
        _target(
            request,
            unions,
            "/".join(root.labels.values()),
            stage=_absolute(project.address_of(root.node)),
            **root.labels,
        )
        for root, _ in roots
    )
    return GeneratedTargets(request.generator, images)


@rule
async def generate_wheels(request: GenerateWheels, unions: UnionMembership) -> GeneratedTargets:
    project, roots = await _roots(request.generator)
    wheels = (
        _target(
            request,
            unions,
            flavor.name,
            stage=_absolute(project.address_of(root.node)),
            flavor=flavor.name,
            local=flavor.local,
            architectures=flavor.wheel_architectures,
        )
        for root, flavor in roots
    )
    return GeneratedTargets(request.generator, wheels)


async def images_and_files(generator: Target) -> tuple[Sequence[Target], list[str]]:
    """What the `images` and the `sources` of an `image_tests` name."""
    specs = generator[types.ImageAddressesField].value or ()
    allowed = (types.ReleaseImages, types.ReleaseImage)
    named = await projects.resolve(generator, "images", specs, allowed)
    includes, excludes = bridge.source_globs(generator[types.ImageTestSourcesField])
    found = await bridge.paths(PathGlobs([*includes, *(f"!{glob}" for glob in excludes)]))
    return named, [file for file in found.files if posixpath.basename(file) != "conftest.py"]


def test_name(generator: Target, file: str, image: Address, images_named: int) -> str:
    source = posixpath.relpath(file, generator.address.spec_path or ".")
    target = image.target_name if images_named > 1 or not image.generated_name else ""
    return "/".join(filter(None, (source, target, image.generated_name)))


@rule
async def generate_tests(request: GenerateTests, unions: UnionMembership) -> GeneratedTargets:
    generator, folder = request.generator, request.generator.address.spec_path
    named, files = await images_and_files(generator)
    if not files:
        raise projects.bad_field(generator, "`sources` matches no file.", "correct the globs.")

    generated = []
    for image in await bridge.expanded_targets(target.address for target in named):
        if not isinstance(image, types.ReleaseImage):  # A generator that no flavor uses.
            continue
        for file in files:
            name = test_name(generator, file, image.address, len(named))
            source, spec = posixpath.relpath(file, folder or "."), _absolute(image.address)
            generated.append(_target(request, unions, name, source=source, image=spec))
    # A conftest.py has a target, which other targets can name among their dependencies.
    beside = {posixpath.join(posixpath.dirname(file), "conftest.py") for file in files}
    for file in (await bridge.paths(PathGlobs(beside))).files:
        source = posixpath.relpath(file, folder or ".")
        address = request.template_address.create_generated(source)
        generated.append(FileTarget({"source": source}, address, unions))
    return GeneratedTargets(generator, generated)


def rules() -> Iterable[Rule | UnionRule]:
    requests = (GenerateStages, GenerateImages, GenerateWheels, GenerateTests)
    return [*collect_rules(), *(UnionRule(GenerateTargetsRequest, kind) for kind in requests)]
