"""Finds which images that Dockerfiles read are built by the same repository, and links them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Callable, Generic, TypeVar

from pinwheel.dockerfile.references import familiar
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.linked_images import BY_TARGET, Linked
from pinwheel.graph.nodes import ARCH, FLAVOR, Node, Root
from pinwheel.text import shorten
from pinwheel.workspace import image_names
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.project import Project

_P = TypeVar("_P", bound=Project)


@dataclass(frozen=True)
class DeclaredImage:
    """A target that gives an image names."""

    address: str
    project: str
    node: str = ""  # Empty for the project's last stage.
    repositories: Sequence[str] = ()  # With their registries.
    tags: Sequence[str] = ("latest",)  # They may hold placeholders.
    flavor: str = ""
    arch: str = ""
    version: str = ""
    version_from: str = ""
    stage_in_flavors: str = ""  # In place of `node`: this stage in each flavor that lists it.
    has_default_name: bool = False  # The tags of a bake target then take its place.


def images_of_bake(project: str, bake: BakeDefinition) -> list[DeclaredImage]:
    pairs = map(image_names.split_tag, bake.names)
    named = (DeclaredImage(project, project, "", [name], [tag]) for name, tag in pairs)
    return [*named, DeclaredImage(f"{bake.name} of {bake.file}", project)]


def with_file_named(bake: BakeDefinition) -> BakeDefinition:
    """A bake target whose contexts name their file: two files may have targets of one name."""
    contexts = {
        name: f"{value} of {bake.file}" if value.startswith(BY_TARGET) else value
        for name, value in bake.contexts.items()
    }
    return replace(bake, contexts=contexts)


def linked_names(project: Project) -> set[str]:
    """The names of the projects that it links to."""
    nodes = (node for link in project.spec.links.values() for node in link.nodes.values())
    return {node.partition("#")[0] for node in nodes}


def upstream(project: _P) -> list[_P]:
    """The projects that it links to, but for those from which links lead back to it."""

    def leads_back(name: str) -> bool:
        reached = [name]
        for one in reached:
            reached += linked_names(project.others[one]).difference(reached)
        return project.name in reached

    return [project.others[name] for name in sorted(linked_names(project)) if not leads_back(name)]


def is_address(context: str) -> bool:
    return context.startswith(("//", ":"))


def full_address(spec: str, folder: str) -> str:
    """One spelling for each address. `folder` is that of the BUILD file."""
    target, mark, generated = spec.partition("#")
    path, _, name = target.partition(":")
    is_relative = not path or path.startswith("./") or path == "."
    path = posixpath.normpath(posixpath.join(folder, path) if is_relative else f"./{path}")
    path = "" if path == "." else path
    return f"{path or '//'}:{name or posixpath.basename(path)}{mark}{generated}"


def linked(
    wanted: Iterable[str], images: Sequence[DeclaredImage], load: Callable[[str], _P | None]
) -> dict[str, _P]:
    """The wanted projects and those that they rest on, by name.

    `load` gives one without its image dependencies.
    """
    return _Linker(images, load).link(wanted)


def changed(project: _P, change: Callable[[_P], _P]) -> _P:
    """The project, changed, with the same change to each project that it could rest on."""
    if not project.spec.links:
        return change(project)
    related: dict[str, _P] = {}
    for name, one in {**project.others, project.name: project}.items():
        related[name] = replace(change(one), others=related)
    return related[project.name]


def images_read(node: Node) -> Iterator[str]:
    """The images that a node reads, as the Dockerfile names them, before any lock or link."""
    return (familiar(ref.name) for ref in node.stage.inputs if ref.kind == "image")


class _Linker(Generic[_P]):
    def __init__(self, images: Sequence[DeclaredImage], load: Callable[[str], _P | None]) -> None:
        self._images, self._load = images, load
        self._loaded: dict[str, _P | None] = {}
        self._by_repository: dict[str, list[DeclaredImage]] = {}
        for image in images:
            # A repository with a placeholder could be any.
            for name in {"" if "{" in one else familiar(one) for one in image.repositories}:
                self._by_repository.setdefault(name, []).append(image)

    def link(self, wanted: Iterable[str]) -> dict[str, _P]:
        related: dict[str, _P] = {}
        pending = list(wanted)
        for name in pending:
            if name not in related and (project := self._project(name)):
                links = self._links_of(project)
                if links:
                    project = project.replanned(replace(project.spec, links=links), {})
                    project = replace(project, others=related)
                related[name] = project
                nodes = (node for one in links.values() for node in one.nodes.values())
                pending += [node.partition("#")[0] for node in nodes]
        _refuse_cycles(related)
        return related

    def _project(self, name: str) -> _P | None:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def _links_of(self, project: _P) -> dict[str, Linked]:
        # `docker-image://` is how a user says that the registry's image is meant.
        given = (ref.name for ref in project.spec.contexts.values() if ref.kind == "image")
        outside = {familiar(name) for name in given if not name.startswith(BY_TARGET)}
        readers = {name: node for node in project.plan.nodes.values() for name in images_read(node)}
        found = {}
        for name, reader in readers.items():
            place = (project.plan.dockerfile, reader.stage.line)
            makers = {} if name in outside else self._makers(name, project, place)
            if len(makers) > 1:
                cause = f"{shorten(name, 200)} is the name of {' and of '.join(makers.values())}."
                fix = "give each image its own name, or name the one that is meant in `contexts`."
                raise InputError(cause, fix, *place)
            for (other, node), title in makers.items():
                nodes = other.platforms_of(node).items()
                found[name] = Linked(title, {on: f"{other.name}#{one}" for on, one in nodes})
        return found

    def _makers(self, name: str, reader: _P, place: tuple[str, int]) -> dict[tuple[_P, str], str]:
        if name.startswith(BY_TARGET):
            return self._by_address(name.removeprefix(BY_TARGET), place)
        repository = image_names.split_tag(name)[0]
        images = (*self._by_repository.get(repository, ()), *self._by_repository.get("", ()))
        return {
            (project, root.node): _title(image, root)
            for image, project, root in self._built(images)
            if not (project.spec.bake and image.has_default_name)
            if name in _names(image, project, root) and not _is_own(name, project, root, reader)
        }

    def _built(self, images: Iterable[DeclaredImage]) -> Iterator[tuple[DeclaredImage, _P, Root]]:
        for image in images:
            if project := self._project(image.project):
                yield from ((image, project, root) for root in _roots(image, project))

    def _by_address(self, address: str, place: tuple[str, int]) -> dict[tuple[_P, str], str]:
        head, _, node = address.partition("#")
        images = [one for one in self._images if one.address in (address, head)]
        # A bake target has an entry for each tag, and a `dockerfile_stages` may have none.
        images = [one for one in images if one.project != head]
        found = {
            (project, root.node): _title(image, root)
            for image, project, root in self._built(images or [DeclaredImage(address, head, node)])
            if address in (image.address, _title(image, root))
        }
        if not found:
            fix = suggest(address, (image.address for image in self._images))
            cause = f"a context names {shorten(address, 200)}, which is no image or stage here."
            raise InputError(cause, fix, *place)
        return found


def _roots(image: DeclaredImage, project: Project) -> list[Root]:
    if stage := image.stage_in_flavors.lower():
        flavors = {flavor.name: flavor for flavor in project.spec.flavors if stage in flavor.images}
        return [
            root
            for root in project.plan.roots
            if root.stage == stage and (flavor := flavors.get(root.labels[FLAVOR]))
            if (ARCH in root.labels) == bool(flavor.architectures)
        ]
    labels = {FLAVOR: image.flavor, ARCH: image.arch}
    nodes = [image.node] if image.node else project.last_nodes
    return [Root(labels, "", node) for node in nodes if node in project.plan.nodes]


def _title(image: DeclaredImage, root: Root) -> str:
    is_generated = bool(image.stage_in_flavors)
    return f"{image.address}#{'/'.join(root.labels.values())}" if is_generated else image.address


def _names(image: DeclaredImage, project: Project, root: Root) -> set[str]:
    values, found = {}, set[str]()
    with suppress(InputError):  # Packaging that image says what is wrong with its names.
        if flavor := root.labels.get(FLAVOR):
            values = image_names.flavor_values(
                project.spec.flavors, flavor, root.labels.get(ARCH) or None
            )
        version = image.version
        if image.version_from and not version:
            version = image_names.version_from(
                image.version_from, project.plan.closure([root.node])
            )
        values.update({"version": version} if version else {})
    for tag in image.tags:
        with suppress(InputError):
            found.update(image_names.image_names((), image.repositories, [tag], values))
    return set(map(familiar, found))


def _is_own(name: str, project: Project, root: Root, reader: Project) -> bool:
    """An image that reads its own name means its last release, as `alpine` does in alpine/."""
    is_same_file = project.plan.dockerfile == reader.plan.dockerfile
    return is_same_file and any(name in images_read(n) for n in project.plan.closure([root.node]))


def _refuse_cycles(related: Mapping[str, Project]) -> None:
    dependencies: dict[str, list[str]] = {}
    for project in related.values():
        for node in project.plan.nodes.values() if project.spec.links else ():
            own = (f"{project.name}#{dependency}" for dependency in node.dependencies)
            dependencies[f"{project.name}#{node.name}"] = [
                *own,
                *(link.name for link in node.links),
            ]
    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        steps = [name.partition("#")[::2] for name in reversed(error.args[1])]
        shown = " -> ".join(related[name].label(Ref("stage", node)) for name, node in steps)
        first = related[steps[0][0]].plan
        cause = f"these images are built on each other in a cycle: {shorten(shown, 600)}."
        fix = "name one of them by a digest, or as docker-image://NAME in `contexts`."
        raise InputError(
            cause, fix, first.dockerfile, first.nodes[steps[0][1]].stage.line
        ) from None
