"""The names of a `release_image`."""

from __future__ import annotations

from pants.engine.target import Target

from pinwheel.errors import InputError, suggest
from pinwheel.release import tags
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.util_rules import projects


async def image_names(image: Target) -> tuple[str, ...]:
    names = await _names(image)
    if image.address.generated_name:
        family = await bridge.expanded_targets([image.address.maybe_convert_to_target_generator()])
        for other in family:
            if other != image and (shared := set(names) & set(await _names(other))):
                cause = f"{other.address} is also named {min(shared)}."
                raise projects.bad_field(
                    image, cause, "put {flavor_tag} and {arch_tag} in each tag."
                )
    return names


async def _names(image: Target) -> tuple[str, ...]:
    values = {}
    if name := image[types.FlavorField].value:
        project = await projects.project_of(await projects.stage_of(image))
        flavors = {flavor.name: flavor for flavor in project.recipe.flavors}
        if name not in flavors:
            raise projects.bad_field(image, f"there is no flavor {name}.", suggest(name, flavors))
        arch, known = image[types.ArchField].value, flavors[name].architectures
        if arch and arch not in known:
            raise projects.bad_field(image, f"{name} has no {arch}.", suggest(arch, known))
        values = flavors[name].placeholders(arch)
    try:
        return tags.image_names(
            image[types.RegistriesField].value or (),
            image[types.RepositoryField].value or image.address.target_name,
            image[types.ImageTagsField].value or (),
            values,
        )
    except InputError as error:
        raise projects.bad_field(image, error.cause, error.fix) from None
