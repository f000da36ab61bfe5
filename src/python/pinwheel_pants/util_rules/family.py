"""Links the repository's Dockerfiles through the images that they give each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pants.engine.addresses import Address
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets

from pinwheel.project import links, recipe
from pinwheel.project.build_files import declared_image
from pinwheel.project.image_names import nightly_suffix
from pinwheel.project.links import DeclaredImage
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Family, FamilyRequest, Project
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules.planning import name_of


def images_of(
    address: Address, fields: Mapping[str, Any], options: Pinwheel
) -> Iterator[DeclaredImage]:
    """Of a `release_image` or a `release_images`. A nightly answers to its usual names too."""
    given = (options.registries, options.version.removeprefix("v"))
    fields = {**fields, "name": address.target_name}
    yield (
        image := replace(
            declared_image(address.spec_path, fields, *given), address=name_of(address)
        )
    )
    if suffix := nightly_suffix(options.nightly):
        usual = fields.get("repository") or address.target_name
        tags = [tag + suffix for tag in image.tags]
        for repository in fields.get("nightly_repositories") or [usual]:
            own = {**fields, "repository": repository, "image_tags": tags}
            yield replace(declared_image(address.spec_path, own, *given), address=image.address)


def with_bake_tags(
    images: Iterable[DeclaredImage], found: Iterable[Project]
) -> list[DeclaredImage]:
    bakes = ((project.name, project.recipe.bake) for project in found if project.recipe.bake)
    return [*images, *(image for pair in bakes for image in links.images_of_bake(*pair))]


@rule(desc="Link Dockerfiles")
async def link_projects(
    _: FamilyRequest, everything: AllUnexpandedTargets, options: Pinwheel
) -> Family:
    generators = [target for target in everything if isinstance(target, types.DockerfileStages)]
    alone = {project.name: project for project in await bridge.projects(generators)}
    # One list of build args may serve Dockerfiles that each declare only some of them.
    known = {name for project in alone.values() for name in project.recipe.known_args()}
    for owner, project in zip(generators, alone.values()):
        recipe.check_declared(project.recipe.build_args, known, owner.description_of_origin)
    images: list[DeclaredImage] = []
    for target in everything:
        is_image = isinstance(target, (types.ReleaseImage, types.ReleaseImages))
        if is_image and not target.address.generated_name:
            fields = {kind.alias: target[kind].value for kind in target.field_types}
            images += images_of(target.address, fields, options)
    return Family(links.linked(alone, with_bake_tags(images, alone.values()), alone.get), images)


def rules() -> Iterable[Rule]:
    return collect_rules()
