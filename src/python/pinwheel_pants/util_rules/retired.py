"""The images, wheels and tests that a retired flavor or architecture takes away."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pants.engine.addresses import Address
from pants.engine.target import Target

from pinwheel.graph.report import Removal
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.util_rules import generation, projects
from pinwheel_pants.util_rules.changes import Compared


async def _gone(generator: Target, compared: Mapping[Address, Compared]) -> list[str]:
    """The names that a generator of images or wheels gave before, and gives no more."""
    spec = generator[types.StagesAddressField].value or ""
    (stages,) = await projects.resolve(generator, "dockerfile", [spec], (types.DockerfileStages,))
    found = compared.get(stages.address)
    if found is None or found.before is None:
        return []
    then, now = (
        ["/".join(root.labels.values()) for root, _ in generation.roots_in(project, generator)]
        for project in (found.before, found.project)
    )
    return [name for name in then if name not in now]


async def removals(
    generators: Sequence[Target], compared: Mapping[Address, Compared]
) -> list[Removal]:
    found = []
    for generator in generators:
        spec = generator.address.spec
        if isinstance(generator, (types.ReleaseImages, types.KernelWheels)):
            names = await _gone(generator, compared)
            is_image = isinstance(generator, types.ReleaseImages)
            found += [Removal(spec, name, "image" if is_image else "wheel") for name in names]
        elif isinstance(generator, types.ImageTestsGenerator):
            named, files = await generation.images_and_files(generator)
            for images in (one for one in named if isinstance(one, types.ReleaseImages)):
                for name in await _gone(images, compared):
                    image = images.address.create_generated(name)
                    tests = (generation.test_name(generator, f, image, len(named)) for f in files)
                    found += [Removal(spec, test, "test") for test in tests]
    return found


async def generators_of(wanted: Sequence[Target]) -> Sequence[Target]:
    """A generator with no flavor left stands for itself among the targets."""
    addresses = {target.address.maybe_convert_to_target_generator() for target in wanted}
    return await bridge.targets(sorted(addresses))
