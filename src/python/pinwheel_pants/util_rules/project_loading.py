"""Plans a `dockerfile_stages` target. Pants reads the files, so that it watches them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pants.base.build_environment import get_buildroot
from pants.engine.addresses import Address
from pants.engine.target import Target

from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Pin
from pinwheel.settings.build import Settings
from pinwheel.sources.context.view import ReadFiles
from pinwheel.workspace import buildx_variables, image_dependencies, private_args, spec_reader
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.build_files import Declaration, Declared, check_fields, check_inside
from pinwheel.workspace.lock_file import lock_path
from pinwheel.workspace.pants_toml import PANTS_FILE, PantsToml
from pinwheel.workspace.spec_reader import BuildArguments, SpecReader
from pinwheel_pants import bridge
from pinwheel_pants.requests import BakeRequest, PantsProject
from pinwheel_pants.util_rules import bake_files
from pinwheel_pants.util_rules.past import Past, read


def bad_field(target: Target, cause: str, fix: str) -> InputError:
    return InputError(f"{target.address}: {cause}", fix, target.description_of_origin)


def name_of(address: Address) -> str:
    """The name of a project or an image, as image dependencies spell it."""
    return image_dependencies.full_address(address.spec, "")


def declared(target: Target) -> Declared:
    """The target as the library has it."""
    values: dict[str, Any] = {kind.alias: target[kind].value for kind in target.field_types}
    given = {name: _plain(value) for name, value in values.items() if value is not None}
    address = target.address
    own = {**given, "name": address.target_name}
    return Declared(target.alias, address.spec_path, own, target.description_of_origin)


def _plain(value: Any) -> Any:
    """A field's value with no `FrozenDict`, which cannot be pickled for the scheduler."""
    if isinstance(value, Mapping):
        return {name: _plain(inner) for name, inner in value.items()}
    return value


async def load_pins(settings: Settings, past: Past | None) -> tuple[Pin, ...]:
    root = Path(get_buildroot())
    view = ReadFiles(root, await _pin_files(settings, past))
    return spec_reader.read_pins(root, settings.pins, root, view)


async def _pin_files(settings: Settings, past: Past | None) -> Mapping[str, bytes]:
    pins = await read(settings.pins, past)
    return {**pins, **await read(spec_reader.patch_globs(pins), past)}


async def _bake_of(
    own: Declaration, settings: Settings, past: Past | None
) -> BakeDefinition | None:
    path, name = own.from_root(own.source), own.bake_target
    if not name and not is_bake_file(path):
        return None
    if not is_bake_file(path):
        raise own.error(f"{path} is no bake file.", "set `source` to one.")
    request = BakeRequest(path, own.folder)
    known = (await bridge.bake_targets(request)).targets
    if past and past.matching([file for bake in known.values() for file in bake.sources]):
        if request not in past.bakes:
            file = bake_files.bake_file(request, past.root, settings.cache_dir, os.environ)
            past.bakes[request] = bake_files.resolved(file, past.tree)
        known = past.bakes[request]
    if not name or name not in known:
        raise own.error(f"`bake_target` names no target of {path}.", suggest(name, known))
    bake = known[name]
    bake.check_plannable()
    folders = (text for text in bake.contexts.values() if ":" not in text)
    for folder in (bake.context, *folders):
        check_inside(own, posixpath.normpath(folder), "bake_target")
    return bake


async def _with_computed_args(own: Declaration, past: Past | None) -> Declaration:
    """Marks the build args that no BUILD file spells out.

    Pants does not say whether a value came from the BUILD file or from the environment.
    """
    file = own.origin.rpartition(":")[0]
    files = await read([file] if file and own.build_args else [], past)
    written = private_args.written_in(files.get(file, b"").decode(errors="replace"), own.build_args)
    return replace(own, computed_args=own.build_args.keys() - dict(written).keys())


def _as_in_the_past(settings: Settings, past: Past) -> Settings:
    """The settings with no checkout for a pin, and with the old pants.toml's image names."""
    settings = replace(settings, source=())
    if PANTS_FILE not in past.changed:
        return settings
    old, new = (PantsToml(past.root, past.tree), PantsToml(past.root))
    names = ("version", "registries")
    pairs = {name: (old.value(Settings, name), new.value(Settings, name)) for name in names}
    return replace(settings, **{name: was for name, (was, now) in pairs.items() if was != now})


async def load_project(target: Target, settings: Settings, past: Past | None) -> PantsProject:
    """Loads a project from the files as they are, or as they were."""
    root, own = Path(get_buildroot()), Declaration.of(declared(target))
    check_fields(own)
    own, bake = await _with_computed_args(own, past), await _bake_of(own, settings, past)
    path = bake.dockerfile if bake else own.from_root(own.source)
    check_inside(own, path, "source")
    named = [path, lock_path(path), *([PANTS_FILE] if settings.build_args else [])]
    flavors = [own.from_root(glob) for glob in own.flavors if not glob.startswith("!")]
    files = {**await read([*named, *flavors], past), **await _pin_files(settings, past)}
    if path not in files and not (bake and bake.inline is not None):
        raise own.error(f"there is no file {path}.", "set `source` to the Dockerfile.")
    settings = _as_in_the_past(settings, past) if past else settings
    env = await bridge.environment(buildx_variables.NAMES)
    reader = SpecReader(root, ReadFiles(root, files), settings, env)
    project = reader.project(BuildArguments(str(root / path)), own, bake)
    before, _, after = target.address.create_generated("node").spec.rpartition("#node")
    values = {one.name: getattr(project, one.name) for one in fields(project)}
    values.update(name=name_of(target.address), address_ends=(f"{before}#", after))
    return PantsProject(**values, address=target.address, inputs=dict(own.inputs))
