"""The names of a `release_image`."""

from __future__ import annotations

from collections.abc import Sequence

from pants.engine.target import Target

from pinwheel.builds import tags
from pinwheel.errors import InputError
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import projects

# Stands in for a version that is not known yet, in a dry run.
UNKNOWN_VERSION = "VERSION"


def repository_of(image: Target) -> str:
    return image[types.RepositoryField].value or image.address.target_name


def registries_of(image: Target, options: Pinwheel) -> Sequence[str]:
    return options.registries or image[types.RegistriesField].value or ()


async def _names(image: Target, options: Pinwheel, fallback: str) -> tuple[str, ...]:
    stage = await projects.stage_of(image)
    project, values = await projects.project_of(stage), {}
    version, suffix = options.version.removeprefix("v"), tags.nightly_suffix(options.nightly)
    nightly = image[types.NightlyRepositoriesField].value if suffix else None
    repositories = nightly or [repository_of(image)]
    dated = [tag + suffix for tag in image[types.ImageTagsField].value or ()]
    try:
        if name := image[types.FlavorField].value:
            values = tags.flavor_values(project.recipe.flavors, name, image[types.ArchField].value)
        if wanted := image[types.VersionFromField].value:
            pinned = tags.version_from(wanted, project.plan.closure([stage.generated_name or ""]))
            version = version or pinned
        if version or fallback:
            values["version"] = version or fallback
        return tags.image_names(registries_of(image, options), repositories, dated, values)
    except InputError as error:
        raise projects.bad_field(image, error.cause, error.fix) from None


async def image_names(image: Target, options: Pinwheel, fallback: str = "") -> tuple[str, ...]:
    """`fallback` is the version if there is none."""
    names = await _names(image, options, fallback)
    if image.address.generated_name:
        family = await bridge.expanded_targets([image.address.maybe_convert_to_target_generator()])
        for other in (other for other in family if other != image):
            if shared := set(names) & set(await _names(other, options, UNKNOWN_VERSION)):
                cause = f"{other.address} is also named {min(shared)}."
                fix = "put {flavor_tag} and {arch_tag} in each tag."
                raise projects.bad_field(image, cause, fix)
    return names
