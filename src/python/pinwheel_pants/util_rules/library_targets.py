"""Pants' images, wheels, tests and indexes, as the targets that the library's verbs take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pants.core.util_rules.source_files import SourceFilesRequest
from pants.engine.target import SourcesField, Target

from pinwheel.errors import InputError
from pinwheel.workspace import targets
from pinwheel.workspace.container_needs import Needs
from pinwheel.workspace.declared_targets import DESTINATION_FIELDS
from pinwheel.workspace.targets import ImageTarget, IndexTarget, Naming, TestTarget, WheelTarget
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.fields.tests import NEEDS_FIELDS
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import buildable_targets, projects
from pinwheel_pants.util_rules.project_loading import declared


async def on_node(target: Target) -> targets.Target:
    """The library's target for any target that rests on one stage."""
    subject = await projects.image_of(target) if isinstance(target, types.ImageTest) else target
    stage = await projects.stage_of(subject)
    return targets.Target(
        address=target.address.spec,
        project=await projects.project_of(stage),
        node=stage.generated_name or "",
        flavor=subject.get(types.FlavorField).value or "",
        arch=subject.get(types.ArchField).value or "",
        origin=target.description_of_origin,
    )


async def image(target: Target) -> ImageTarget:
    return ImageTarget(
        **vars(await on_node(target)),
        naming=Naming.of(target.address.target_name, declared(target).fields),
        follows_last_stage=isinstance(await projects.named_by(target), types.DockerfileStages),
    )


async def image_with_own_names(target: Target) -> ImageTarget:
    """Refuses one that has a name of another image of its generator."""
    own = await image(target)
    if target.address.generated_name:
        generator = target.address.maybe_convert_to_target_generator()
        own.check_names_differ([await image(t) for t in await bridge.expanded_targets([generator])])
    return own


async def wheel(target: Target) -> WheelTarget:
    return WheelTarget(
        **vars(await on_node(target)),
        local=target[types.LocalVersionField].value or "",
        architectures=target[types.ArchitecturesField].value or (),
        platform_tag=target[types.PlatformTagField].value,
    )


async def test(target: Target) -> TestTarget:
    """The library's test target, without its files and variables, which only a run of it needs."""
    source = target[types.ImageTestSourceField]
    try:
        needs = Needs.of({field.alias: target[field].value for field in NEEDS_FIELDS})
    except InputError as error:
        cause = f"{target.address}: {error.cause}"
        raise InputError(cause, error.fix, target.description_of_origin) from None
    return TestTarget(
        **vars(await on_node(target)),
        image=(await projects.image_of(target)).address.spec,
        source=source.file_path if source.value else "",
        command=target[types.ImageTestCommandField].value or (),
        network=target[types.NetworkField].value,
        needs=needs,
    )


async def runnable_test(run: Run, target: Target, checks: bool = True) -> TestTarget:
    """A test target with all that it needs, and its project's `inputs` made.

    See `buildable_targets.ready` for `checks`.
    """
    fields = [owner.get(SourcesField) for owner in await projects.beside_image(target)]
    own_variables = target[types.ImageTestEnvField].sorted()
    host = await bridge.environment(own_variables)
    return replace(
        await buildable_targets.ready(run, await test(target), checks),
        files=(await bridge.source_files(SourceFilesRequest(fields))).files,
        env=targets.test_variables(run.test_variables, own_variables, host, run.settings.workspace),
        timeout=target[types.ImageTestTimeoutField].calculate_from_global_options(run.test_goal),
    )


def index(target: Target, wheels: Sequence[WheelTarget]) -> IndexTarget:
    values = declared(target).fields
    destination = {name: values[name] for name in DESTINATION_FIELDS if name in values}
    return IndexTarget(target.address.spec, wheels, destination, target.description_of_origin)
