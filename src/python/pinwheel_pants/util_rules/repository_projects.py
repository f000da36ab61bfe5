"""Links the repository's Dockerfiles through the images that they give each other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pants.engine.addresses import Address
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets

from pinwheel.settings.build import Settings
from pinwheel.workspace import build_files, build_spec, image_dependencies
from pinwheel.workspace.build_files import Declared
from pinwheel.workspace.image_dependencies import DeclaredImage
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import AllProjects, AllProjectsRequest, PantsProject
from pinwheel_pants.util_rules.project_loading import declared, name_of


def images_of(address: Address, target: Declared, settings: Settings) -> list[DeclaredImage]:
    """The images of a `release_image` or a `release_images`."""
    return [
        replace(one, address=name_of(address)) for one in build_files.images_of(target, settings)
    ]


def with_bake_tags(
    images: Iterable[DeclaredImage], found: Iterable[PantsProject]
) -> list[DeclaredImage]:
    bakes = ((project.name, project.spec.bake) for project in found if project.spec.bake)
    return [
        *images,
        *(image for pair in bakes for image in image_dependencies.images_of_bake(*pair)),
    ]


@rule(desc="Link Dockerfiles")
async def link_projects(
    _: AllProjectsRequest, everything: AllUnexpandedTargets, settings: Settings
) -> AllProjects:
    generators = [target for target in everything if isinstance(target, types.DockerfileStages)]
    alone = {project.name: project for project in await bridge.projects(generators)}
    # One list of build args may serve Dockerfiles that each declare only some of them.
    known = {name for project in alone.values() for name in project.spec.known_args()}
    for owner, project in zip(generators, alone.values()):
        build_spec.check_declared(project.spec.build_args, known, owner.description_of_origin)
    images: list[DeclaredImage] = []
    for target in everything:
        is_image = isinstance(target, (types.ReleaseImage, types.ReleaseImages))
        if is_image and not target.address.generated_name:
            images += images_of(target.address, declared(target), settings)
    return AllProjects(
        image_dependencies.linked(alone, with_bake_tags(images, alone.values()), alone.get), images
    )


def rules() -> Iterable[Rule]:
    return collect_rules()
