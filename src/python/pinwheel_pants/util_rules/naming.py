"""The names and the stamp of a `release_image`."""

from __future__ import annotations

from collections.abc import Sequence

from pants.engine.target import Target

from pinwheel.errors import InputError
from pinwheel.project import image_names as naming
from pinwheel.project.image_names import moved_names
from pinwheel.project.stamp import Stamp
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import projects

# Stands in for a version that is not known yet, in a dry run.
UNKNOWN_VERSION = "VERSION"


def repository_of(image: Target) -> str:
    return image[types.RepositoryField].value or image.address.target_name


def registries_of(image: Target, options: Pinwheel) -> Sequence[str]:
    return options.registries or image[types.RegistriesField].value or ()


async def _bake_tags(image: Target) -> Sequence[str]:
    """Those of its bake target, unless it has names of its own."""
    bake = (await projects.project_of(await projects.stage_of(image))).recipe.bake
    is_tagged = image[types.ImageTagsField].value != ("latest",)
    is_named = is_tagged or image[types.RepositoryField].value or image[types.RegistriesField].value
    return bake.tags if bake and not is_named else ()


async def is_published(image: Target, options: Pinwheel) -> bool:
    """A bake target's tag with no slash, as Compose files have, is for the engine alone."""
    tagged = await _bake_tags(image)
    return bool(registries_of(image, options) or (tagged and all("/" in tag for tag in tagged)))


async def _values(image: Target, options: Pinwheel, fallback: str) -> dict[str, str]:
    stage = await projects.stage_of(image)
    project, values = await projects.project_of(stage), {}
    version = options.version.removeprefix("v")
    if name := image[types.FlavorField].value:
        values = naming.flavor_values(project.recipe.flavors, name, image[types.ArchField].value)
    if wanted := image[types.VersionFromField].value:
        nodes = project.closure([stage.generated_name or ""])
        pinned = naming.version_from(wanted, nodes, is_release=not options.nightly)
        version = version or pinned
    if version or fallback:
        values["version"] = version or fallback
    return values


async def stamp_of(image: Target, options: Pinwheel, run: Run) -> Stamp:
    bake = (await projects.project_of(await projects.stage_of(image))).recipe.bake
    labels = dict(image[types.LabelsField].value or {})
    notes = dict(image[types.AnnotationsField].value or {})
    try:
        own = Stamp.of(labels, (f"{name}={value}" for name, value in notes.items()))
        if labels or notes:
            own = own.filled(await _values(image, options, ""), run.settings.workspace)
    except InputError as error:
        raise projects.bad_field(image, error.cause, error.fix) from None
    return bake.stamp.below(own) if bake else own


async def _names(image: Target, options: Pinwheel, fallback: str) -> tuple[str, ...]:
    tagged, suffix = await _bake_tags(image), naming.nightly_suffix(options.nightly)
    nightly = image[types.NightlyRepositoriesField].value if suffix else None
    repositories = nightly or [repository_of(image)]
    dated = [tag + suffix for tag in image[types.ImageTagsField].value or ()]
    try:
        values = await _values(image, options, fallback)
        if tagged:
            return moved_names(tagged, options.registries, nightly or (), suffix)
        return naming.image_names(registries_of(image, options), repositories, dated, values)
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
