"""From what was typed to a `Project`, with the pins, flavors and lock that lie around it."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinwheel.context.contexts import awaited
from pinwheel.context.view import DISK, View
from pinwheel.dockerfile import document
from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.links import BY_TARGET
from pinwheel.graph.nodes import Pin
from pinwheel.pins.pin_file import PATCH_FOLDER, load_pin
from pinwheel.project import bound_args, buildx_variables, private_args, sources
from pinwheel.project import recipe as recipes
from pinwheel.project.bake_targets import BakeDefinition
from pinwheel.project.build_files import Declaration, NeedsPantsError, declarations_of
from pinwheel.project.flavors import load_flavor
from pinwheel.project.links import full_address, is_address
from pinwheel.project.lock_file import load_lock, lock_path
from pinwheel.project.options import PANTS_FILE, Options, read_options
from pinwheel.project.project import Project
from pinwheel.text import encode


@dataclass(frozen=True)
class Given:
    """What `docker build` would be told. It adds to a BUILD file's target, and overrides it."""

    dockerfile: str
    context: str | None = None  # By default the target's, or else the Dockerfile's folder.
    targets: Sequence[str] = ()
    build_args: Mapping[str, str] = field(default_factory=dict)
    contexts: Mapping[str, str] = field(default_factory=dict)
    platform: str = ""
    matrix: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    scoped_args: Sequence[str] = ()
    onbuild_images: Sequence[str] = ()
    flavor_files: Sequence[str] = ()
    name: str = ""  # Of the `dockerfile_stages` target, where the Dockerfile has several.
    plain: bool = False  # Read no pants.toml, BUILD file or pin.
    sources: Sequence[str] = ()  # Each PIN=DIR: a working checkout in place of a pin.
    compiler_caches: Sequence[str] = ()
    public_args: Sequence[str] = ()
    # For a bake or compose file, which is then `dockerfile`. See `project.families`.
    more_files: Sequence[str] = ()
    bake_overrides: Sequence[str] = ()  # As for bake's --set.
    variables: Mapping[str, str] = field(default_factory=dict)  # Beside the environment's.


def find_root(folder: Path) -> Path:
    """Pants' build root; else the top of the checkout; else the working folder, if it is above."""
    folder = folder.absolute()
    above = [Path(os.path.normpath(folder)), *Path(os.path.normpath(folder)).parents]
    marked = (one for one in above if (one / PANTS_FILE).is_file() or (one / ".git").exists())
    return next(marked, Path.cwd() if Path.cwd() in above else above[0])


def read_pins(root: Path, globs: Sequence[str], base: Path, view: View = DISK) -> tuple[Pin, ...]:
    """Their files are named from `base`."""
    pins = view.glob(root, globs)
    patches = view.glob(
        root, [f"{posixpath.dirname(pin) or '.'}/{PATCH_FOLDER}/**" for pin in pins]
    )
    names = {path: os.path.relpath(root / path, base) for path in (*pins, *patches)}
    files = {name: view.read(root / path, name) for path, name in names.items()}
    return tuple(load_pin(names[pin], files) for pin in pins)


def stage_labels(dockerfile: str, view: View = DISK) -> list[str]:
    data = view.read(Path(dockerfile), dockerfile)
    return [stage.label for stage in document.load(data, dockerfile).stages]


def declarations(given: Given, view: View = DISK) -> list[Declaration]:
    root = find_root(Path(given.dockerfile).parent)
    if given.plain or not view.is_file(root / PANTS_FILE):
        return []
    return declarations_of(root, os.path.relpath(given.dockerfile, root), view)


def load(
    given: Given, view: View = DISK, as_typed: bool = False, bake: BakeDefinition | None = None
) -> Project:
    """One project, with no links. `bake` is the target of a bake file that it is to be.

    With `as_typed`, paths stay as they were given, and only the wanted stages are planned.

    Otherwise paths start at the root and all is planned as Pants does it, so that keys agree.
    """
    root = find_root(Path(given.dockerfile).parent)
    base = Path() if as_typed else root
    options = Options() if given.plain else read_options(root, view)
    declared = _declaration(given, view, bake)
    own = declared or Declaration()

    def typed(path: str) -> str:
        return path if as_typed else os.path.relpath(path or ".", base)

    def of_target(path: str) -> str:
        return os.path.relpath(root / own.from_root(path), base)

    path = bake.dockerfile if bake else typed(given.dockerfile)
    inline, lock = bake.inline if bake else None, lock_path(path)
    data = view.read(base / path, path) if inline is None else encode(inline)
    dockerfile = document.load(data, path)
    contexts = {name: Ref("folder", awaited(name)) for name in own.inputs}
    for values, place in ((own.contexts, of_target), (given.contexts, typed)):
        for name, ref in ((name, recipes.parse_context(text)) for name, text in values.items()):
            contexts[name] = replace(ref, name=place(ref.name)) if ref.kind == "folder" else ref
    for name, text in own.contexts.items():
        if is_address(text) and name not in given.contexts:
            contexts[name] = Ref("image", BY_TARGET + full_address(text, own.folder))
    flavor_files = [of_target(file) for file in view.glob(root / own.folder, own.flavors)]
    flavor_files += map(typed, given.flavor_files)
    if given.matrix and flavor_files:
        if not as_typed:
            cause = "--matrix would build it without the build args that its flavors bind."
            raise InputError(cause, "choose with --flavors and --arch, or add a flavor.", path)
        flavor_files = []
    flavors = tuple(load_flavor(file, view.read(base / file, file)) for file in flavor_files)
    targets = tuple(given.targets or [dockerfile.stages[-1].label])
    if declared and not as_typed:
        targets = (*own.targets, *given.targets) if own.targets else ()
    from_environment = {} if bake else buildx_variables.default_build_args(os.environ)
    build_args, overrides = bound_args.split_templates(
        declared={**from_environment, **own.build_args},
        layers=[recipes.parse_args(options.build_args), given.build_args],
        flavors=flavors,
    )
    platform = _platform(given, own, is_bake_target=bake is not None)
    recipe = recipes.Recipe(
        dockerfile,
        build_args=build_args,
        contexts=contexts,
        flavors=flavors,
        pins=() if given.plain else read_pins(root, options.pins, base, view),
        targets=() if flavor_files else tuple(dict.fromkeys(targets)),
        platform=platform or host_platform(),
        onbuild_images=(*own.onbuild_images, *given.onbuild_images),
        scoped_args=(*own.scoped_args, *given.scoped_args),
        lock=load_lock(view.read(base / lock, lock) if view.is_file(base / lock) else None, lock),
        matrix=given.matrix,
        sources=sources.parse(given.sources, Path()),
        compiler_caches=(*own.compiler_caches, *given.compiler_caches),
        refusals=buildx_variables.refusals(os.environ),
        committed_args=frozenset(own.build_args.items()) | _listed_args(options, root, view),
        public_args=(*options.public_args, *given.public_args),
    )
    if bake:  # One list of flags serves all of the file's Dockerfiles.
        recipe = recipes.with_bake(recipe, bake, platform)
        scoped = set(recipe.scoped_args) & recipe.known_args()
        mounts = tuple(one for one in recipe.compiler_caches if one in dockerfile.text)
        recipe = replace(recipe, scoped_args=tuple(sorted(scoped)), compiler_caches=mounts)
    recipes.check_declared([*recipe.matrix, *recipe.scoped_args], recipe.known_args(), path)
    context = of_target(own.context) if declared else typed(os.path.dirname(given.dockerfile))
    context = context if given.context is None else typed(given.context)
    plan = recipes.plan(recipe, overrides)
    if bake:
        return Project(recipe, bake.context, overrides, plan, base, (), options, bake.name)
    return Project(recipe, context, overrides, plan, base, tuple(given.targets), options)


def _listed_args(options: Options, root: Path, view: View) -> frozenset[private_args.BuildArg]:
    """Those of pants.toml that hold no variable."""
    data = view.read(root / PANTS_FILE, PANTS_FILE) if options.build_args else b""
    args = recipes.parse_args(options.build_args)
    return private_args.listed_in(data.decode(errors="replace"), args)


def _platform(given: Given, declared: Declaration, is_bake_target: bool) -> str:
    """Several are separated by commas. Empty if nothing names one."""
    if declared.platform and declared.platforms:
        cause = f"{declared.address} has both `platform` and `platforms`."
        raise InputError(cause, "leave one out.", given.dockerfile)
    if named := given.platform or declared.platform or ",".join(declared.platforms):
        return ",".join(listed_platforms([named], given.dockerfile))
    return "" if is_bake_target else buildx_variables.default_platform(os.environ)


def _declaration(given: Given, view: View, bake: BakeDefinition | None) -> Declaration | None:
    if bake:
        bake.check_plannable()
        return next((d for d in declarations(given, view) if d.bake_target == bake.name), None)
    found = {one.name: one for one in declarations(given, view)}
    if given.name and given.name not in found:
        cause = f"it has no dockerfile_stages named {given.name}."
        raise InputError(cause, suggest(given.name, found), given.dockerfile)
    if len(found) > 1 and not given.name:
        cause = f"it has several dockerfile_stages: {', '.join(sorted(found))}."
        raise NeedsPantsError(cause, "choose one with --stages, or give --plain.", given.dockerfile)
    return found[given.name] if given.name else next(iter(found.values()), None)
