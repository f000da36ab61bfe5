"""From an address to its project and its node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from pants.engine.addresses import Address, UnparsedAddressInputs
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets, Target

from pinwheel.commands.startup import refreshed
from pinwheel.settings.build import Settings
from pinwheel.workspace import build_spec, checkouts, flavors
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, ProjectRequest, Selection
from pinwheel_pants.util_rules import bake_files, repository_projects
from pinwheel_pants.util_rules.project_loading import bad_field, load_pins, load_project, name_of


@rule(desc="Plan a Dockerfile")
async def plan_project(request: ProjectRequest, settings: Settings) -> PantsProject:
    if request.linked:  # Through this rule, only what rests on a changed project is run again.
        return (await bridge.all_projects()).projects[name_of(request.target.address)]
    return await load_project(request.target, settings, None)


async def all_projects(everything: Sequence[Target]) -> Sequence[PantsProject]:
    generators = (target for target in everything if isinstance(target, types.DockerfileStages))
    return await bridge.projects(generators, linked=True)


@rule
async def check_options(everything: AllUnexpandedTargets, settings: Settings) -> Selection:
    found = await all_projects(everything)
    recipes, plans = [p.spec for p in found], {p.address.spec: p.plan for p in found}
    known = {name for planned in recipes for name in planned.known_args()}
    build_spec.check_declared(
        build_spec.parse_args(settings.build_args), known, "--pinwheel-build-args"
    )
    every_flavor = [flavor for planned in recipes for flavor in planned.flavors]
    uses = Counter(name for plan in plans.values() for name in plan.nodes)
    every_node = ((project, node) for project in found for node in project.plan.nodes.values())
    selected = flavors.select(every_flavor, settings.flavors)
    if settings.source:
        nodes = [node for p in found for node in p.plan.closure(p.selected(selected))]
        pins = await load_pins(settings, None)
        checkouts.check_read(checkouts.parse(settings.source, Path()), pins, nodes)
    return Selection(
        selected,
        refreshed(settings, plans, every_node),
        frozenset(name for name in uses if uses[name] > 1),
        tuple(name for one in recipes if one.bake for name in one.bake.secret_variables),
        flavors.other_cells([one for one in every_flavor if one.name in selected], settings.arch),
    )


async def project_of(address: Address) -> PantsProject:
    """The project of a `dockerfile_stages` or of one of its stages."""
    generators = await bridge.targets([address.maybe_convert_to_target_generator()])
    return (await bridge.projects(generators, linked=True))[0]


async def resolve(
    owner: Target, field: str, specs: Iterable[str], allowed: tuple[type[Target], ...]
) -> Sequence[Target]:
    """The targets that a field names, each of one of the allowed types."""
    origin = f"the `{field}` field of {owner.address}"
    inputs = UnparsedAddressInputs(
        specs, owning_address=owner.address, description_of_origin=origin
    )
    found = await bridge.targets(await bridge.addresses(inputs))
    for target in found:
        if not isinstance(target, allowed):
            wanted = " or ".join(f"`{kind.alias}`" for kind in allowed)
            cause = f"`{field}` names {target.address}, which is a `{target.alias}`."
            raise bad_field(owner, cause, f"name a {wanted}; `pants list ::` shows them.")
    return found


async def image_of(test: Target) -> Target:
    spec = test[types.ImageAddressField].value or ""
    return (await resolve(test, "image", [spec], (types.ReleaseImage, types.DockerfileStage)))[0]


async def beside_image(test: Target) -> list[Target]:
    """A test and what it depends on, but for what reaches it only through an image."""
    ours = (types.DockerfileStage, types.ReleaseImage, types.SourcePin)
    direct = await bridge.targets(await bridge.dependencies([test]))
    roots = (target.address for target in direct if not isinstance(target, ours))
    closure = (await bridge.transitive_targets(roots)).closure
    return [test, *(target for target in closure if not isinstance(target, ours))]


async def wheels_of(index: Target) -> list[Target]:
    specs = index[types.WheelAddressesField].value or ()
    named = await resolve(index, "wheels", specs, (types.KernelWheels, types.KernelWheel))
    found = await bridge.expanded_targets(target.address for target in named)
    return [target for target in found if isinstance(target, types.KernelWheel)]


async def named_by(target: Target) -> Target:
    """What the `stage` of an image or a wheel names. A `dockerfile_stages` stands for its last."""
    spec, allowed = (
        target[types.StageAddressField].value or "",
        (types.DockerfileStage, types.DockerfileStages),
    )
    return (await resolve(target, "stage", [spec], allowed))[0]


async def stage_of(target: Target) -> Address:
    """The stage of a stage, an image or a wheel."""
    if isinstance(target, types.DockerfileStage):
        return target.address
    named = await named_by(target)
    if isinstance(named, types.DockerfileStage):
        return named.address
    project = await project_of(named.address)
    if len(project.last_nodes) != 1:
        fix = f"name one stage, as in {project.address_of(project.plan.roots[-1].node)}."
        cause = f"{named.address} has {len(project.last_nodes)} targets for its last stage."
        raise bad_field(target, cause, fix)
    return project.address_of(project.last_nodes[0])


async def stage_under(target: Target) -> Address:
    """The stage of any target, an image test too."""
    is_test = isinstance(target, types.ImageTest)
    return await stage_of(await image_of(target) if is_test else target)


def rules() -> Iterable[Rule]:
    return [*collect_rules(), *bake_files.rules(), *repository_projects.rules()]
