"""From flags, a BUILD file's target and a bake file's to one `BuildSpec`, and its plan."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwheel.dockerfile import document
from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.compose_reader import ComposeOptions
from pinwheel.errors import InputError, suggest
from pinwheel.graph.linked_images import BY_TARGET
from pinwheel.graph.nodes import Pin, Plan
from pinwheel.settings.build import Settings
from pinwheel.settings.declarations import with_changes
from pinwheel.sources.context.contexts import awaited
from pinwheel.sources.context.view import DISK, View
from pinwheel.sources.pins.pin_file import PATCH_FOLDER, load_pin
from pinwheel.text import encode
from pinwheel.workspace import (
    bound_args,
    build_spec,
    buildx_variables,
    checkouts,
    layout_contexts,
    private_args,
)
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.build_files import (
    Declaration,
    NeedsPantsError,
    check_fields,
    declarations_of,
)
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.flavors import Flavor, load_flavor
from pinwheel.workspace.image_dependencies import full_address, is_address
from pinwheel.workspace.image_names import nightly_date
from pinwheel.workspace.lock_file import load_lock, lock_path
from pinwheel.workspace.pants_toml import PANTS_FILE, PantsToml
from pinwheel.workspace.project import Project


@dataclass(frozen=True)
class BuildArguments:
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
    compiler_caches: Sequence[str] = ()
    run_flags: Sequence[str] = ()  # See `workspace.run_flags`.
    inline: bytes | None = None  # The Dockerfile's text, if it is in no file.
    # By name, what is to be added to the `Settings` of pants.toml, or is to replace them.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # For a bake or compose file, which is then `dockerfile`. See `workspace.loading`.
    more_files: Sequence[str] = ()
    bake_overrides: Sequence[str] = ()  # As for bake's --set.
    variables: Mapping[str, str] = field(default_factory=dict)  # Beside the environment's.
    compose: ComposeOptions | None = None  # By default, a compose file's override file is read too.


def find_root(folder: Path) -> Path:
    """The workspace: Pants' build root, the checkout's top, or a working folder above."""
    folder = folder.absolute()
    above = [Path(os.path.normpath(folder)), *Path(os.path.normpath(folder)).parents]
    marked = (one for one in above if (one / PANTS_FILE).is_file() or (one / ".git").exists())
    return next(marked, Path.cwd() if Path.cwd() in above else above[0])


def patch_globs(pin_files: Iterable[str]) -> list[str]:
    return [posixpath.join(posixpath.dirname(pin), PATCH_FOLDER, "**") for pin in pin_files]


def read_pins(root: Path, globs: Sequence[str], base: Path, view: View = DISK) -> tuple[Pin, ...]:
    """Reads the pins that some globs match. Their files are named from `base`."""
    pins = view.glob(root, globs)
    patches = view.glob(root, patch_globs(pins))
    names = {path: os.path.relpath(root / path, base) for path in (*pins, *patches)}
    files = {name: view.read(root / path, name) for path, name in names.items()}
    return tuple(load_pin(names[pin], files) for pin in pins)


def stage_labels(dockerfile: str, view: View = DISK) -> list[str]:
    data = view.read(Path(dockerfile), dockerfile)
    return [stage.label for stage in document.load(data, dockerfile).stages]


def declarations(given: BuildArguments, view: View = DISK) -> list[Declaration]:
    root = find_root(Path(given.dockerfile).parent)
    if given.plain:
        return []
    return declarations_of(root, os.path.relpath(given.dockerfile, root), view)


def settings_for(given: BuildArguments, root: Path, view: View = DISK) -> Settings:
    """The settings of the root's pants.toml, with the changes that were given."""
    settings = Settings() if given.plain else PantsToml(root, view).settings()
    settings = with_changes(settings, given.settings)
    return replace(settings, nightly=nightly_date(settings.nightly))


def load(
    given: BuildArguments,
    view: View = DISK,
    as_typed: bool = False,
    bake: BakeDefinition | None = None,
) -> Project:
    """One project, with no links. `bake` is the target of a bake file that it is to be.

    With `as_typed`, paths stay as they were given, and only the wanted stages are planned.
    Otherwise paths start at the root and all is planned as Pants does it, so that keys agree.
    """
    root = find_root(Path(given.dockerfile).parent)
    reader = SpecReader(root, view, settings_for(given, root, view), os.environ, as_typed)
    return reader.project(given, _declaration(given, view, bake), bake)


@dataclass(frozen=True)
class SpecReader:
    """Reads projects from the files below a root. The command and Pants both plan through it."""

    root: Path
    view: View
    settings: Settings
    env: Mapping[str, str]  # It has at least the variables that buildx reads.
    as_typed: bool = False

    def project(
        self, given: BuildArguments, declared: Declaration | None, bake: BakeDefinition | None
    ) -> Project:
        own = declared or Declaration()
        if declared:
            check_fields(declared)
        spec, overrides = self._spec(given, declared, bake)
        plan = build_spec.plan(spec, overrides)
        _check_inputs(own, spec, plan)
        if bake:
            context = bake.context
        elif given.context is not None:
            context = self._typed(given.context)
        elif declared:
            context = self._of_target(own, own.context)
        else:
            context = self._typed(os.path.dirname(given.dockerfile))
        return Project(
            spec,
            context,
            overrides,
            plan,
            workspace=self._base,
            targets=() if bake else tuple(given.targets),
            settings=self.settings,
            name=bake.name if bake else "",
            is_plain=given.plain,
            declaration=declared,
        )

    def _spec(
        self, given: BuildArguments, declared: Declaration | None, bake: BakeDefinition | None
    ) -> tuple[BuildSpec, Mapping[str, str]]:
        """The spec, with the build args that override it."""
        own, settings = declared or Declaration(), self.settings
        path = bake.dockerfile if bake else self._typed(given.dockerfile)
        inline = encode(bake.inline) if bake and bake.inline is not None else given.inline
        data = self._read(path) if inline is None else inline
        contexts, layouts = layout_contexts.as_images(given.contexts, self.view)
        if bake:
            own_contexts, own_layouts = layout_contexts.as_images(bake.contexts, self.view)
            bake, layouts = replace(bake, contexts=own_contexts), {**own_layouts, **layouts}
        dockerfile, lock = document.load(data, path), lock_path(path)
        flavors = self._flavors(given, own, path)
        targets = tuple(given.targets or [dockerfile.stages[-1].label])
        if declared and not (self.as_typed and (given.targets or given.matrix)):
            targets = (*own.targets, *given.targets) if own.targets else ()
        from_environment = {} if bake else buildx_variables.default_build_args(self.env)
        build_args, overrides = bound_args.split_templates(
            declared={**from_environment, **own.build_args},
            layers=[
                *(build_spec.parse_args([pair]) for pair in settings.build_args),
                given.build_args,
            ],
            flavors=flavors,
        )
        platform = self._platform(given, own, is_bake_target=bake is not None)
        pins = () if given.plain else read_pins(self.root, settings.pins, self._base, self.view)
        has_lock = self.view.is_file(self._base / lock)
        spec = BuildSpec(
            dockerfile,
            build_args=build_args,
            contexts=self._contexts(contexts, own),
            flavors=flavors,
            pins=pins,
            targets=() if flavors else tuple(dict.fromkeys(targets)),
            platform=platform or host_platform(),
            onbuild_images=(*own.onbuild_images, *given.onbuild_images),
            lock=load_lock(self._read(lock) if has_lock else None, lock),
            matrix=given.matrix,
            sources=checkouts.parse(settings.source, self.root),
            nightly=_nightly_dates(settings, pins),
            refusals=buildx_variables.refusals(self.env),
            committed_args=self._committed_args(own),
            public_args=tuple(settings.public_args),
            run_flags=tuple(given.run_flags),
            layouts=layouts,
        )
        scoped_args, cache_ids = given.scoped_args, given.compiler_caches
        if bake:  # One list of flags serves all of the file's Dockerfiles.
            spec = build_spec.with_bake(spec, bake, platform)
            scoped_args = sorted(spec.known_args().intersection(scoped_args))
            cache_ids = [one for one in cache_ids if one in dockerfile.text]
        build_spec.check_declared(own.scoped_args, spec.known_args(), own.origin)
        build_spec.check_declared([*spec.matrix, *scoped_args], spec.known_args(), path)
        return replace(
            spec,
            scoped_args=(*own.scoped_args, *scoped_args),
            compiler_caches=(*own.compiler_caches, *cache_ids),
        ), overrides

    def _contexts(self, given: Mapping[str, str], own: Declaration) -> dict[str, Ref]:
        found = {name: Ref("folder", awaited(name)) for name in own.inputs}
        for name, text in own.contexts.items():
            if is_address(text):
                found[name] = Ref("image", BY_TARGET + full_address(text, own.folder))
            elif (ref := build_spec.parse_context(text)).kind == "folder":
                found[name] = replace(ref, name=self._of_target(own, text))
            else:
                found[name] = ref
        for name, text in given.items():
            ref = build_spec.parse_context(text)
            found[name] = replace(ref, name=self._typed(text)) if ref.kind == "folder" else ref
        return found

    def _flavors(self, given: BuildArguments, own: Declaration, path: str) -> tuple[Flavor, ...]:
        folder = self.root / own.folder
        for glob in own.flavors:
            if not glob.startswith("!") and not self.view.glob(folder, [glob]):
                cause = f"`flavors` has no file at {own.from_root(glob)}."
                raise own.error(cause, "correct the glob.")
        files = [self._of_target(own, file) for file in self.view.glob(folder, own.flavors)]
        files += map(self._typed, given.flavor_files)
        if given.matrix and files:
            if self.as_typed:
                return ()
            cause = "--matrix would build it without the build args that its flavors bind."
            raise InputError(cause, "choose with --flavors and --arch, or add a flavor.", path)
        return tuple(load_flavor(file, self._read(file)) for file in files)

    def _platform(self, given: BuildArguments, own: Declaration, is_bake_target: bool) -> str:
        """Several are separated by commas. Empty if nothing names one."""
        if named := given.platform or own.platform or ",".join(own.platforms):
            return ",".join(listed_platforms([named], own.origin or given.dockerfile))
        return "" if is_bake_target else buildx_variables.default_platform(self.env)

    def _committed_args(self, own: Declaration) -> frozenset[private_args.BuildArg]:
        """The build args whose values stand in the BUILD file or in pants.toml."""
        written = {pair for pair in own.build_args.items() if pair[0] not in own.computed_args}
        file, args = self.root / PANTS_FILE, build_spec.parse_args(self.settings.build_args)
        data = self.view.read(file, PANTS_FILE) if args and self.view.is_file(file) else b""
        return private_args.listed_in(data.decode(errors="replace"), args) | written

    @property
    def _base(self) -> Path:
        """Where the paths of the project start."""
        return Path() if self.as_typed else self.root

    def _read(self, path: str) -> bytes:
        return self.view.read(self._base / path, path)

    def _typed(self, path: str) -> str:
        return path if self.as_typed else os.path.relpath(path or ".", self._base)

    def _of_target(self, own: Declaration, path: str) -> str:
        return os.path.relpath(self.root / own.from_root(path), self._base)


def _nightly_dates(settings: Settings, pins: Sequence[Pin]) -> dict[str, str]:
    """The date that each pin's version gets."""
    names = settings.nightly_pins if settings.nightly else ()
    for name in set(names).difference(pin.name for pin in pins):
        fix = suggest(name, (pin.name for pin in pins))
        raise InputError(f"there is no pin {name}.", fix, "[pinwheel].nightly_pins")
    return dict.fromkeys(names, settings.nightly)


def _check_inputs(own: Declaration, spec: BuildSpec, plan: Plan) -> None:
    for name in own.inputs:
        if any(stage.label == name.lower() and stage.body for stage in spec.dockerfile.stages):
            cause = f"the input {name} would replace the stage of that name."
            raise own.error(cause, "rename one of them.")
        # Under its other spelling, the Dockerfile would pull a stranger's image.
        is_read = any(spec.contexts[name] in node.inputs for node in plan.nodes.values())
        if not is_read and name not in spec.dockerfile.text:
            fix = f"read it with `COPY --from={name}`, or correct its name."
            raise own.error(f"{spec.dockerfile.path} never names the input {name}.", fix)


def _declaration(
    given: BuildArguments, view: View, bake: BakeDefinition | None
) -> Declaration | None:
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
