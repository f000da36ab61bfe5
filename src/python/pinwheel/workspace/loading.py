"""From what was typed to linked projects: of a Dockerfile, a bake or compose file, or a folder."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pinwheel.dockerfile.patterns import clean, has_wildcard
from pinwheel.errors import InputError
from pinwheel.graph.linked_images import BY_TARGET
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace import (
    adoption,
    buildx_variables,
    dockerfile_folder,
    image_dependencies,
    preflight,
    spec_reader,
)
from pinwheel.workspace.bake_files import BakeFile, is_bake_file, is_compose_file
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.build_files import (
    Declaration,
    NeedsPantsError,
    all_declarations,
    declared_images,
    may_name_image,
)
from pinwheel.workspace.build_spec import check_declared
from pinwheel.workspace.pants_toml import PANTS_FILE
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import BuildArguments


class NothingToBuildError(InputError):
    """A valid bake or compose file in which no target is chosen."""


def load_all(given: BuildArguments, view: View = DISK, as_typed: bool = False) -> list[Project]:
    """The wanted projects. `as_typed` is as for `loading.load`, and is not for building."""
    if view.is_folder(Path(given.dockerfile)) and as_typed:
        return dockerfile_folder.load(given, view)
    if is_bake_file(given.dockerfile):
        return _of_bake_file(given, view, as_typed)
    if given.more_files or given.bake_overrides:
        cause = "only a bake or compose file takes overrides."
        raise InputError(cause, "leave out --override-file and --bake-set.", given.dockerfile)
    return [_Repository(given, view, as_typed).around(spec_reader.load(given, view, as_typed))]


def load(given: BuildArguments, view: View = DISK, as_typed: bool = False) -> Project:
    return only_one(load_all(given, view, as_typed), given.dockerfile)


def only_one(projects: Sequence[Project], file: str) -> Project:
    if len(projects) != 1:
        cause = f"this takes one target, and there are {len(projects)}."
        raise InputError(cause, f"name one, as in --target {projects[0].name}.", file)
    return projects[0]


def require_known_context(given: BuildArguments, project: Project) -> None:
    """Refuses to guess between the Dockerfile's folder and the root, where no error would tell.

    A wrong context shows as a missing file, but not where a step takes whatever is there.
    """
    if project.name or given.context is not None:  # A bake file says where each context is.
        return
    reads = (read for node in project.plan.nodes.values() for read in node.stage.files)
    paths = (read.path for read in reads if not read.folder)
    takes_anything = any(not clean(path) or has_wildcard(path) for path in paths)
    folder = Path(given.dockerfile).parent
    is_top = folder.samefile(".") or folder.samefile(spec_reader.find_root(folder))
    if takes_anything and not is_top and not spec_reader.declarations(given):
        cause = "a step takes whatever the context holds, and nothing says which folder that is."
        fix = f"give --context, as in --context {shlex.quote(str(folder))} or --context ."
        raise InputError(cause, fix, given.dockerfile)


def load_repository(root: Path, files: Sequence[str], settings: Mapping[str, Any]) -> list[Project]:
    """The projects of these files; else those that BUILD files declare; else the root's own."""
    wanted = [BuildArguments(file) for file in files]
    wanted = wanted or [given_for(root, one) for one in all_declarations(root)]
    if not wanted and (root / "Dockerfile").is_file():
        wanted = [BuildArguments(str(root / "Dockerfile"))]
    return [project for one in wanted for project in load_all(replace(one, settings=settings))]


def given_for(root: Path, declared: Declaration) -> BuildArguments:
    path = str(root / declared.from_root(declared.source))
    if declared.bake_target:
        return BuildArguments(path, str(root / declared.folder), [declared.bake_target])
    return BuildArguments(path, name=declared.name)


def known_args(projects: Sequence[Project]) -> set[str]:
    related = (*projects, *projects[0].others.values())
    return {name for project in related for name in project.spec.known_args()}


def with_values(
    given: BuildArguments, projects: Sequence[Project], values: Mapping[str, str]
) -> tuple[BuildArguments, list[Project]]:
    """The projects planned with other values.

    Each name is a variable of the bake file, or else a build arg.
    """
    variables = bake_file(given).variables() if is_bake_file(given.dockerfile) else set()
    args = {name: value for name, value in values.items() if name not in variables}
    check_declared(args, known_args(projects) | variables, given.dockerfile)
    if values.keys() & variables:
        buildx_variables.require_bake_variables(os.environ)
    changed = replace(
        given,
        build_args={**given.build_args, **args},
        variables={name: values[name] for name in values.keys() - args.keys()},
    )
    if projects[0].name or projects[0].others:  # A new value can also make or break a link.
        return changed, load_all(changed, as_typed=True)
    return changed, [projects[0].replanned(projects[0].spec, args)]


def bake_file(given: BuildArguments, as_typed: bool = False) -> BakeFile:
    """The bake or compose file that the arguments name.

    Its paths start where they do for bake, in the working folder. For Compose, beside it.
    """
    paths = [Path(os.path.abspath(path)) for path in (given.dockerfile, *given.more_files)]
    root = spec_reader.find_root(paths[0].parent)
    is_beside = is_compose_file(given.dockerfile) or not Path.cwd().is_relative_to(root)
    folder = Path(os.path.abspath(given.context or (paths[0].parent if is_beside else ".")))
    if not folder.is_dir():
        raise InputError(
            "this is not a folder.", "check the path.", given.context or given.dockerfile
        )
    cache = spec_reader.settings_for(given, root).cache_dir
    env = {**os.environ, **given.variables}
    return BakeFile(
        paths,
        folder,
        Path.cwd() if as_typed else root,
        cache,
        env,
        given.bake_overrides,
        given.compose,
    )


def _of_bake_file(given: BuildArguments, view: View, as_typed: bool) -> list[Project]:
    if given.matrix or given.flavor_files or given.name:
        cause = "a bake or compose file has its own matrix and targets."
        raise InputError(cause, "leave out --matrix, --flavor-file and --stages.", given.dockerfile)
    file, assumptions = bake_file(given, as_typed), list[str]()
    wanted, known = file.resolve(given.targets, view, with_secrets=not as_typed)
    if not wanted:
        fix = (
            "give a service a `build`, or its profile."
            if is_compose_file(given.dockerfile)
            else "name a target."
        )
        raise NothingToBuildError("it has nothing to build.", fix, given.dockerfile)
    others: Mapping[str, BakeDefinition] = {}
    if not set(every := file.every_name(view)) <= known.keys() or (given.targets and not every):
        others, assumptions = _resolvable_targets(file, every, view)

    def project(name: str) -> Project | None:
        if name not in known and name in others and not as_typed:
            known.update(file.resolve([name], view, with_secrets=True)[1])
        bake = known.get(name) or others.get(name)
        return spec_reader.load(replace(given, targets=()), view, as_typed, bake) if bake else None

    definitions = {**others, **known}.values()
    images = [
        image for one in definitions for image in image_dependencies.images_of_bake(one.name, one)
    ]
    related = image_dependencies.linked(wanted, images, project)
    return [
        replace(related[name], others=related, assumptions=tuple(assumptions)) for name in wanted
    ]


def _resolvable_targets(
    file: BakeFile, names: Sequence[str], view: View
) -> tuple[dict[str, BakeDefinition], list[str]]:
    """A file's targets, with a note for each that bake could not build either.

    It hides no other.
    """
    try:
        return file.resolve(names, view)[1], []
    except InputError as error:
        if len(names) <= 1:
            subject = names[0] if names else "the rest of it"
            return {}, [f"{error.file}: {subject} is taken to build no base, since {error.cause}"]
    targets, notes = {}, []
    for name in names:
        own_targets, own_notes = _resolvable_targets(file, [name], view)
        targets.update(own_targets)
        notes += own_notes
    return targets, notes


class _Repository:
    """The targets of a repository that has Pants, read so that the command links as Pants does."""

    def __init__(self, given: BuildArguments, view: View, as_typed: bool) -> None:
        self._given, self._view, self._as_typed = given, view, as_typed
        self._root = spec_reader.find_root(Path(given.dockerfile).parent)

    def around(self, project: Project) -> Project:
        read = (ref for node in project.plan.nodes.values() for ref in node.stage.inputs)
        could_be_ours = {ref.name for ref in read if preflight.is_floating(ref)}
        if (
            self._given.plain
            or not could_be_ours
            or not (project.declaration or self._view.is_file(self._root / PANTS_FILE))
        ):
            return project
        stages, images, self._unread = declared_images(self._root, project.settings, self._view)
        self._refuse_unread_images(project, could_be_ours)
        self._stages = {one.address: one for one in stages}
        for address, bake in self._definitions.items():
            images += image_dependencies.images_of_bake(address, bake)
        return image_dependencies.linked(
            [""], images, lambda name: self._load(name) if name else project
        )[""]

    def _refuse_unread_images(self, project: Project, bases: set[str]) -> None:
        """Refuses a base that a BUILD file which only Pants can read may declare.

        Pants could build such a base from source, where the command would pull an old one.
        """
        contexts = {ref.name for ref in project.spec.contexts.values()}
        for error in self._unread:
            data = self._view.read(self._root / error.file, error.file)
            for base in sorted(bases):
                is_address = base.startswith(BY_TARGET)
                is_from_registry = base in contexts and not is_address
                name = adoption.short_name(base)
                if not is_from_registry and (is_address or may_name_image(data, error.file, name)):
                    cause = f"{error.cause} It may build {base}, which this build reads."
                    raise NeedsPantsError(cause, error.fix, error.file, error.line)

    @cached_property
    def _definitions(self) -> dict[str, BakeDefinition]:
        found: dict[str, BakeDefinition] = {}
        described = [one for one in self._stages.values() if one.bake_target]
        for place in {(one.folder, one.source) for one in described}:
            own = {one.bake_target: one for one in described if (one.folder, one.source) == place}
            file = bake_file(given_for(self._root, next(iter(own.values()))), self._as_typed)
            known = file.resolve(list(own), self._view, with_secrets=not self._as_typed)[1]
            found.update(
                (own[n].address, image_dependencies.with_file_named(known[n]))
                for n in own
                if n in known
            )
        return found

    def _load(self, address: str) -> Project | None:
        declared = self._stages.get(address)
        if declared is None:
            for error in self._unread:
                if address.startswith(f"{os.path.dirname(error.file) or '//'}:"):
                    raise error
            return None
        path = os.path.relpath(self._root / declared.from_root(declared.source))
        bake = self._definitions.get(address)
        given = BuildArguments(
            path,
            targets=self._targets(declared, path),
            build_args=self._given.build_args,
            platform=self._given.platform,
            name="" if bake else declared.name,
            settings=self._given.settings,
        )
        return replace(spec_reader.load(given, self._view, self._as_typed, bake), name=address)

    def _targets(self, declared: Declaration, path: str) -> Sequence[str]:
        if declared.bake_target or declared.flavors or not self._as_typed:
            return ()
        return declared.targets or spec_reader.stage_labels(path, self._view)
