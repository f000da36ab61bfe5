"""From the fields of a `dockerfile_stages` target to its plan."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pants.base.build_environment import get_buildroot
from pants.engine.addresses import Address
from pants.engine.target import Target
from pants.source.filespec import FilespecMatcher

from pinwheel.context.contexts import awaited, is_awaited
from pinwheel.dockerfile import document
from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.links import BY_TARGET
from pinwheel.graph.nodes import Pin
from pinwheel.pins.pin_file import PATCH_FOLDER, load_pin
from pinwheel.project import (
    bound_args,
    buildx_variables,
    flavors,
    links,
    private_args,
    recipe,
    sources,
)
from pinwheel.project.bake_files import is_bake_file
from pinwheel.project.bake_targets import BakeDefinition
from pinwheel.project.image_names import nightly_suffix
from pinwheel.project.lock_file import load_lock, lock_path
from pinwheel.project.options import PANTS_FILE
from pinwheel.text import encode
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import BakeRequest, Project
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import bake_files
from pinwheel_pants.util_rules.past import Past, read


def bad_field(target: Target, cause: str, fix: str) -> InputError:
    return InputError(f"{target.address}: {cause}", fix, target.description_of_origin)


def _below(target: Target, path: str, field: str) -> str:
    """A path of a field, from the build root."""
    if path.startswith("/") or posixpath.normpath(path).split("/")[0] == "..":
        fix = "move the target to the BUILD file of that folder, or one above it."
        raise bad_field(target, f"`{field}` names {path}, which is not below the BUILD file.", fix)
    return _in_workspace(target, posixpath.join(target.address.spec_path, path), field)


def _in_workspace(target: Target, path: str, field: str) -> str:
    normal = posixpath.normpath(path)
    if normal.startswith("/") or normal.split("/")[0] == "..":
        cause = f"`{field}` leads to {normal}, which is outside the repository."
        raise bad_field(target, cause, "name a folder of it, or make that one a source pin.")
    return normal


def _folder(target: Target, path: str, field: str) -> str:
    return _in_workspace(target, posixpath.join(target.address.spec_path, path), field)


def name_of(address: Address) -> str:
    """Of a project or an image, as links spell it."""
    return links.full_address(address.spec, "")


async def _bake_of(target: Target, options: Pinwheel, past: Past | None) -> BakeDefinition | None:
    path, name = target[types.DockerfileSourceField].file_path, target[types.BakeTargetField].value
    if not name and not is_bake_file(path):
        return None
    if not is_bake_file(path):
        raise bad_field(target, f"{path} is no bake file.", "set `source` to one.")
    fields = (types.FlavorFilesField, types.TargetStagesField)
    if any(target[kind].value for kind in fields) or target[types.ContextField].value != ".":
        cause = "a bake file has its own context, targets and matrix."
        raise bad_field(target, cause, "leave out `context`, `targets` and `flavors`.")
    request = BakeRequest(path, target.address.spec_path)
    known = (await bridge.bake_targets(request)).targets
    if past and past.matching([file for bake in known.values() for file in bake.sources]):
        if request not in past.bakes:
            file = bake_files.bake_file(request, past.root, options.cache_dir, os.environ)
            past.bakes[request] = bake_files.resolved(file, past.tree)
        known = past.bakes[request]
    if not name or name not in known:
        raise bad_field(
            target, f"`bake_target` names no target of {path}.", suggest(name or "", known)
        )
    known[name].check_plannable()
    _in_workspace(target, known[name].context, "bake_target")
    return known[name]


def _contexts(target: Target) -> dict[str, Ref]:
    found = {}
    for name, value in (target[types.NamedContextsField].value or {}).items():
        if links.is_address(value):
            found[name] = Ref(
                "image", BY_TARGET + links.full_address(value, target.address.spec_path)
            )
        elif (ref := recipe.parse_context(value)).kind == "folder":
            found[name] = replace(ref, name=_folder(target, value, "contexts"))
        else:
            found[name] = ref
    return found


async def load_pins(options: Pinwheel, past: Past | None) -> tuple[Pin, ...]:
    pin_files = await read(options.pins, past)
    folders = (posixpath.dirname(file) for file in pin_files)
    patches = await read([posixpath.join(folder, PATCH_FOLDER, "**") for folder in folders], past)
    return tuple(load_pin(file, {**pin_files, **patches}) for file in sorted(pin_files))


async def _nightly(options: Pinwheel, pins: Sequence[Pin]) -> dict[str, str]:
    if not (options.nightly and options.nightly_pins):
        return {}
    for name in set(options.nightly_pins).difference(pin.name for pin in pins):
        fix = suggest(name, (pin.name for pin in pins))
        raise InputError(f"there is no pin {name}.", fix, "[pinwheel].nightly_pins")
    date = (await bridge.today()).date if options.nightly == "today" else options.nightly
    return dict.fromkeys(options.nightly_pins, nightly_suffix(date).lstrip("-"))


async def _committed_args(
    target: Target, options: Pinwheel, past: Past | None
) -> frozenset[private_args.BuildArg]:
    """Pants does not say whether a value came from a file or from the environment."""
    declared = dict(target[types.BuildArgsField].value or {})
    build_file = target.description_of_origin.rpartition(":")[0]
    wanted = {build_file: declared, PANTS_FILE: options.build_args}
    files = await read([path for path, args in wanted.items() if path and args], past)
    build_text, toml_text = (files.get(path, b"").decode(errors="replace") for path in wanted)
    of_options = private_args.listed_in(toml_text, recipe.parse_args(options.build_args))
    return private_args.written_in(build_text, declared) | of_options


async def load_project(target: Target, options: Pinwheel, past: Past | None) -> Project:
    """From the files as they are, or as they were."""
    bake = await _bake_of(target, options, past)
    path = bake.dockerfile if bake else target[types.DockerfileSourceField].file_path
    lock = lock_path(_in_workspace(target, path, "source"))
    found = await read([path, lock], past)
    if bake and bake.inline is not None:
        found[path] = encode(bake.inline)
    if path not in found:
        raise bad_field(target, f"there is no file {path}.", "set `source` to the Dockerfile.")
    globs = [_below(target, glob, "flavors") for glob in target[types.FlavorFilesField].value or ()]
    flavor_files = await read(globs, past)
    for glob in globs:
        if not glob.startswith("!") and not FilespecMatcher([glob], ()).matches([*flavor_files]):
            raise bad_field(target, f"`flavors` has no file at {glob}.", "correct the glob.")
    contexts, inputs = _contexts(target), dict(target[types.InputsField].value or {})
    platform, platforms = target[types.PlatformField].value, target[types.PlatformsField].value
    if platform and platforms:
        raise bad_field(target, "it has both `platform` and `platforms`.", "leave one out.")
    named = [platform] if platform else platforms or ()
    platform = ",".join(listed_platforms(named, target.description_of_origin))
    env = await bridge.environment(buildx_variables.NAMES)
    declared_args = dict(target[types.BuildArgsField].value or {})
    if not bake:
        platform = platform or buildx_variables.default_platform(env)
        declared_args = {**buildx_variables.default_build_args(env), **declared_args}
    own_flavors = tuple(flavors.load_flavor(*item) for item in sorted(flavor_files.items()))
    build_args, overrides = bound_args.split_templates(
        declared_args,
        layers=[recipe.parse_args([pair]) for pair in options.build_args],
        flavors=own_flavors,
    )
    for name, specs in inputs.items():
        if name in contexts or not specs:
            cause = "is in `contexts` too" if specs else "has no address"
            raise bad_field(target, f"the input {name} {cause}.", "give each name one source.")
        contexts[name] = Ref("folder", awaited(name))

    planned = recipe.Recipe(
        dockerfile=document.load(found[path], path),
        build_args=build_args,
        contexts=contexts,
        flavors=own_flavors,
        pins=await load_pins(options, past),
        targets=target[types.TargetStagesField].value or (),
        platform=platform or host_platform(),
        onbuild_images=target[types.OnbuildImagesField].value or (),
        lock=load_lock(found.get(lock), lock),
        scoped_args=target[types.ScopedArgsField].value or (),
        sources={} if past else sources.parse(options.source, Path(get_buildroot())),
        compiler_caches=target[types.CompilerCachesField].value or (),
        refusals=buildx_variables.refusals(env),
        committed_args=await _committed_args(target, options, past),
        public_args=options.public_args,
    )
    planned = replace(planned, nightly=await _nightly(options, planned.pins))
    recipe.check_declared(planned.scoped_args, planned.known_args(), target.description_of_origin)
    context = _folder(target, target[types.ContextField].value or ".", "context")
    if bake:
        planned, context = recipe.with_bake(planned, bake, platform), bake.context
        for ref in (ref for ref in planned.contexts.values() if ref.kind == "folder"):
            if not is_awaited(ref.name):
                _in_workspace(target, ref.name, "bake_target")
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
    return Project(
        target.address, planned, context, overrides, plan, inputs, name_of(target.address)
    )
