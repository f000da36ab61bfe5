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

from pinwheel.workspace import ownership
from pinwheel.workspace.generators import Generator, TestGenerator
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject
from pinwheel_pants.util_rules import project_loading, projects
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
    owned = ownership.Ownership(project.spec, project.context, Path(root.path))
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


async def generator_of(target: Target) -> tuple[Generator, PantsProject]:
    """A `release_images` or a `kernel_wheels` as the library has it, and its unlinked project."""
    spec = target[types.StagesAddressField].value or ""
    found = await projects.resolve(target, "dockerfile", [spec], (types.DockerfileStages,))
    generator = Generator(
        target.address.spec,
        "image" if isinstance(target, types.ReleaseImages) else "wheel",
        target[types.StageNameField].value or "",
        target.description_of_origin,
    )
    project = (await bridge.projects(found))[0]
    generator.check(project)
    return generator, project


def _absolute(address: Address) -> str:
    return "//" + address.spec.removeprefix("//")


@rule
async def generate_images(request: GenerateImages, unions: UnionMembership) -> GeneratedTargets:
    generator, project = await generator_of(request.generator)
    images = (
        _target(
            request,
            unions,
            name,
            stage=_absolute(project.address_of(root.node)),
            **root.labels,
        )
        for name, (root, _) in generator.roots(project).items()
    )
    return GeneratedTargets(request.generator, images)


@rule
async def generate_wheels(request: GenerateWheels, unions: UnionMembership) -> GeneratedTargets:
    generator, project = await generator_of(request.generator)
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
        for root, flavor in generator.roots(project).values()
    )
    return GeneratedTargets(request.generator, wheels)


async def test_generator_of(target: Target) -> tuple[TestGenerator, Sequence[Target]]:
    """An `image_tests` as the library has it, and the targets that its `images` name."""
    specs = target[types.ImageAddressesField].value or ()
    named = await projects.resolve(
        target, "images", specs, (types.ReleaseImages, types.ReleaseImage)
    )
    includes, excludes = bridge.source_globs(target[types.ImageTestSourcesField])
    found = await bridge.paths(PathGlobs([*includes, *(f"!{glob}" for glob in excludes)]))
    files = (file for file in found.files if posixpath.basename(file) != "conftest.py")
    sources = [posixpath.relpath(file, target.address.spec_path or ".") for file in files]
    images = [project_loading.name_of(one.address) for one in named]
    return TestGenerator(target.address.spec, sources, images), named


@rule
async def generate_tests(request: GenerateTests, unions: UnionMembership) -> GeneratedTargets:
    generator, folder = request.generator, request.generator.address.spec_path
    tests, named = await test_generator_of(generator)
    if not tests.sources:
        raise project_loading.bad_field(
            generator, "`sources` matches no file.", "correct the globs."
        )

    generated = []
    for image in await bridge.expanded_targets(target.address for target in named):
        if not isinstance(image, types.ReleaseImage):  # A generator that no flavor uses.
            continue
        for source in tests.sources:
            name, spec = tests.name(source, image.address.spec), _absolute(image.address)
            generated.append(_target(request, unions, name, source=source, image=spec))
    # A conftest.py has a target, which other targets can name among their dependencies.
    beside = {
        posixpath.join(folder, posixpath.dirname(one), "conftest.py") for one in tests.sources
    }
    for file in (await bridge.paths(PathGlobs(beside))).files:
        source = posixpath.relpath(file, folder or ".")
        address = request.template_address.create_generated(source)
        generated.append(FileTarget({"source": source}, address, unions))
    return GeneratedTargets(generator, generated)


def rules() -> Iterable[Rule | UnionRule]:
    requests = (GenerateStages, GenerateImages, GenerateWheels, GenerateTests)
    return [*collect_rules(), *(UnionRule(GenerateTargetsRequest, kind) for kind in requests)]
