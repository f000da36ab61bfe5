"""From a `dockerfile_stages` target to its plan, and from an address to its node."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pants.base.build_environment import get_buildroot
from pants.engine.addresses import Address, UnparsedAddressInputs
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets, Target
from pants.source.filespec import FilespecMatcher

from pinwheel.builds import refresh
from pinwheel.context.contexts import awaited
from pinwheel.dockerfile import document
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.pins.pin_file import PATCH_FOLDER, load_pin
from pinwheel.project import flavors, recipe, sources
from pinwheel.project.lock_file import load_lock, lock_path
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project, ProjectRequest, Selection
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules.past import Past, read


def bad_field(target: Target, cause: str, fix: str) -> InputError:
    return InputError(f"{target.address}: {cause}", fix, target.description_of_origin)


def _below(target: Target, path: str, field: str) -> str:
    """A path of a field, from the build root."""
    normal = posixpath.normpath(path)
    if normal.startswith("/") or normal.split("/")[0] == "..":
        fix = "move the target to the BUILD file of the context's folder, or one above it."
        raise bad_field(target, f"`{field}` names {path}, which is not below the BUILD file.", fix)
    return posixpath.normpath(posixpath.join(target.address.spec_path, normal))


async def load_pins(options: Pinwheel, past: Past | None) -> tuple[Pin, ...]:
    pin_files = await read(options.pins, past)
    folders = (posixpath.dirname(file) for file in pin_files)
    patches = await read([posixpath.join(folder, PATCH_FOLDER, "**") for folder in folders], past)
    return tuple(load_pin(file, {**pin_files, **patches}) for file in sorted(pin_files))


async def load_project(target: Target, options: Pinwheel, past: Past | None) -> Project:
    """From the files as they are, or as they were."""
    path = target[types.DockerfileSourceField].file_path
    lock = lock_path(path)
    found = await read([path, lock], past)
    if path not in found:
        raise bad_field(target, f"there is no file {path}.", "set `source` to the Dockerfile.")
    globs = [_below(target, glob, "flavors") for glob in target[types.FlavorFilesField].value or ()]
    flavor_files = await read(globs, past)
    for glob in globs:
        if not glob.startswith("!") and not FilespecMatcher([glob], ()).matches([*flavor_files]):
            raise bad_field(target, f"`flavors` has no file at {glob}.", "correct the glob.")
    contexts = {}
    for name, value in (target[types.NamedContextsField].value or {}).items():
        ref = recipe.parse_context(value)
        is_folder = ref.kind == "folder"
        contexts[name] = replace(ref, name=_below(target, value, "contexts")) if is_folder else ref
    inputs = dict(target[types.InputsField].value or {})
    for name, specs in inputs.items():
        if name in contexts or not specs:
            cause = "is in `contexts` too" if specs else "has no address"
            raise bad_field(target, f"the input {name} {cause}.", "give each name one source.")
        contexts[name] = Ref("folder", awaited(name))

    planned = recipe.Recipe(
        dockerfile=document.load(found[path], path),
        build_args=dict(target[types.BuildArgsField].value or {}),
        contexts=contexts,
        flavors=tuple(flavors.load_flavor(*item) for item in sorted(flavor_files.items())),
        pins=await load_pins(options, past),
        targets=target[types.TargetStagesField].value or (),
        platform=target[types.PlatformField].value or host_platform(),
        onbuild_images=target[types.OnbuildImagesField].value or (),
        lock=load_lock(found.get(lock), lock),
        scoped_args=target[types.ScopedArgsField].value or (),
        sources={} if past else sources.parse(options.source, Path(get_buildroot())),
        compiler_caches=target[types.CompilerCachesField].value or (),
    )
    named = (*planned.build_args, *planned.scoped_args)
    recipe.check_declared(named, planned.known_args(), target.description_of_origin)
    context = _below(target, target[types.ContextField].value or ".", "context")
    overrides = recipe.parse_args(options.build_args)
    plan = recipe.plan(planned, overrides)
    for name in inputs:
        if any(s.label == name.lower() and s.body for s in planned.dockerfile.stages):
            cause = f"the input {name} would replace the stage of that name."
            raise bad_field(target, cause, "rename one of them.")
        # Under its other spelling, the Dockerfile would pull a stranger's image.
        is_read = any(contexts[name] in node.inputs for node in plan.nodes.values())
        if not is_read and name.encode() not in found[path]:
            fix = f"read it with `COPY --from={name}`, or correct its name."
            raise bad_field(target, f"{path} never names the input {name}.", fix)
    return Project(target.address, planned, context, overrides, plan, inputs)


@rule(desc="Plan a Dockerfile")
async def plan_project(request: ProjectRequest, options: Pinwheel) -> Project:
    return await load_project(request.target, options, None)


async def all_projects(everything: Sequence[Target]) -> Sequence[Project]:
    return await bridge.projects(t for t in everything if isinstance(t, types.DockerfileStages))


@rule
async def check_options(everything: AllUnexpandedTargets, options: Pinwheel) -> Selection:
    found = await all_projects(everything)
    recipes, plans = [p.recipe for p in found], {p.address.spec: p.plan for p in found}
    known = {name for planned in recipes for name in planned.known_args()}
    recipe.check_declared(recipe.parse_args(options.build_args), known, "--pinwheel-build-args")
    every_flavor = [flavor for planned in recipes for flavor in planned.flavors]
    uses = Counter(name for plan in plans.values() for name in plan.nodes)
    selected = flavors.select(every_flavor, options.flavors)
    if options.source:
        nodes = [node for p in found for node in p.plan.closure(p.selected(selected))]
        pins = await load_pins(options, None)
        sources.check_read(sources.parse(options.source, Path()), pins, nodes)
    return Selection(
        selected,
        refresh.resolved(options.refresh, plans),
        frozenset(name for name in uses if uses[name] > 1),
    )


async def project_of(address: Address) -> Project:
    """For a `dockerfile_stages` or one of its stages."""
    generators = await bridge.targets([address.maybe_convert_to_target_generator()])
    return (await bridge.projects(generators))[0]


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
    """For a stage, an image or a wheel."""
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
    """For an image test too."""
    is_test = isinstance(target, types.ImageTest)
    return await stage_of(await image_of(target) if is_test else target)


def rules() -> Iterable[Rule]:
    return collect_rules()
