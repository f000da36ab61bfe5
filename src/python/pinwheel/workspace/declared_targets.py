"""Reads the images, wheels, tests and indexes that BUILD files declare, without Pants."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pinwheel.errors import InputError, suggest
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace.build_files import Declared, NeedsPantsError, build_files_below, declared_in
from pinwheel.workspace.container_needs import Needs
from pinwheel.workspace.generators import Generator, TestGenerator
from pinwheel.workspace.image_dependencies import full_address
from pinwheel.workspace.pants_toml import PantsToml
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import find_root
from pinwheel.workspace.targets import (
    TEST_FILES,
    ImageTarget,
    IndexTarget,
    Naming,
    Target,
    Targets,
    TestTarget,
    WheelTarget,
    test_variables,
)

_T = TypeVar("_T", bound=Target)

DESTINATION_FIELDS = ("upload_to", "index", "release_tag", "base_url", "branch", "path")
_NAMING = tuple(one.name for one in fields(Naming))
_NEEDS = tuple(one.name for one in fields(Needs))
_TESTING = ("timeout", "extra_env_vars", "network", "dependencies", *_NEEDS)
# By kind of target: the fields that it must have, and the others that the command reads.
_FIELDS: Mapping[str, tuple[Sequence[str], Sequence[str]]] = {
    "release_image": (("stage",), ("flavor", "arch", *_NAMING)),
    "release_images": (("dockerfile", "stage"), _NAMING),
    "kernel_wheel": (("stage", "local"), ("flavor", "architectures", "platform_tag")),
    "kernel_wheels": (("dockerfile", "stage"), ("platform_tag",)),
    "image_test": (("image",), ("source", "command", *_TESTING)),
    "image_tests": (("images",), ("sources", *_TESTING)),
    "wheel_index": (("wheels", "upload_to", "index"), DESTINATION_FIELDS),
}
_FILE_KINDS = ("file", "files", "resource", "resources", "target")
_OUR_KINDS = re.compile("|".join(_FIELDS).encode())
_DEFAULTS_FOR_ALL = re.compile(rb"\ball\s*=")
_AS_LITERALS = "use Pants; or give --plain, and the same as flags."


@dataclass(frozen=True)
class Declarations:
    """What a repository's BUILD files say of some projects."""

    targets: Targets
    declared: Mapping[str, Declared]  # By address, with the owners of the tests' files.
    generators: Sequence[tuple[Generator, Project]] = ()
    test_generators: Sequence[TestGenerator] = ()


def read(projects: Sequence[Project], view: View = DISK) -> Declarations:
    """The targets that rest on these projects, in every flavor.

    Raises a `NeedsPantsError` where a macro or a computed field could hide one.
    """
    declared = {one.declaration.address: one for one in projects if one.declaration}
    if not declared:
        return Declarations(Targets(), {})
    first = next(iter(declared.values()))
    root = find_root((first.workspace / first.plan.dockerfile).parent)
    return _Reader(root, view, declared).read()


class _Reader:
    def __init__(self, root: Path, view: View, projects: Mapping[str, Project]) -> None:
        self._root, self._view, self._projects = root, view, projects
        self._toml, self._files = PantsToml(root, view), build_files_below(root, view)
        self._declared: dict[str, Declared] = {}
        self._generators: list[tuple[Generator, Project]] = []
        self._test_generators: list[TestGenerator] = []
        # By the full address of each image, wheel and generator of those.
        self._products: dict[str, list[Target]] = {}

    def read(self) -> Declarations:
        self._refuse_macros()
        for path, data in self._files.items():
            for kind, (required, optional) in _FIELDS.items():
                is_named = kind.encode() in data
                known = ("name", *required, *optional)
                for target in declared_in(data, path, kind, known) if is_named else ():
                    for name in (name for name in required if name not in target.fields):
                        raise target.error(f"it has no `{name}`.", "add that field.")
                    self._declared[target.address] = target
        images = [*self._of_kinds("release_image", "release_images")]
        wheels = [*self._of_kinds("kernel_wheel", "kernel_wheels")]
        targets = Targets(
            images=[image for one in images for image in self._images(one)],
            wheels=[wheel for one in wheels for wheel in self._wheels(one)],
            tests=[
                t for one in self._of_kinds("image_test", "image_tests") for t in self._tests(one)
            ],
            indexes=[index for one in self._of_kinds("wheel_index") if (index := self._index(one))],
        )
        return Declarations(targets, self._declared, self._generators, self._test_generators)

    def _of_kinds(self, *kinds: str) -> list[Declared]:
        return [target for target in self._declared.values() if target.kind in kinds]

    def _refuse_macros(self) -> None:
        """A test that nobody sees would let an untested image through."""
        macros = self._toml.texts("GLOBAL", "build_file_prelude_globs")
        for path in self._view.glob(self._root, macros):
            if _OUR_KINDS.search(self._view.read(self._root / path, path)):
                cause = "only Pants can tell which targets these macros declare."
                raise NeedsPantsError(cause, _AS_LITERALS, path)
        read_fields = "|".join(
            {name for both in _FIELDS.values() for part in both for name in part}
        )
        for path, data in self._files.items():
            for call in re.findall(rb"(?ms)^__defaults__\(.*?(?=^\w|\Z)", data):
                sets_field = re.search(rf"""\b({read_fields})["']?\s*[=:]""".encode(), call)
                if sets_field and (_OUR_KINDS.search(call) or _DEFAULTS_FOR_ALL.search(call)):
                    cause = "only Pants can apply these `__defaults__`."
                    raise NeedsPantsError(cause, _AS_LITERALS, path)

    def _stage(self, owner: Declared, text: str) -> tuple[Project, str] | None:
        """The node at an address. None if it is another Dockerfile's, or is not planned."""
        address, _, node = full_address(text, owner.folder).partition("#")
        if not (project := self._projects.get(address)):
            return None
        if not node and len(project.last_nodes) > 1:
            cause = f"{address} has {len(project.last_nodes)} targets for its last stage."
            raise owner.error(cause, f"name one stage, as in {address}#{project.last_nodes[0]}.")
        node = node or next(iter(project.last_nodes), "")
        if node in project.plan.nodes:
            return project, node
        stages = [stage.label for stage in project.spec.dockerfile.stages]
        if node and not (project.spec.targets and node.partition("/")[0] in stages):
            raise owner.error(f"{address} has no stage {node}.", suggest(node, project.plan.nodes))
        return None

    def _generated(self, target: Declared) -> Iterator[tuple[str, Project, str, Mapping[str, str]]]:
        """The name, project, node and labels of each target that a declaration gives."""
        if "dockerfile" not in target.fields:
            if stage := self._stage(target, target.fields["stage"]):
                yield "", *stage, {axis: target.fields.get(axis, "") for axis in ("flavor", "arch")}
        elif project := self._projects.get(
            full_address(target.fields["dockerfile"], target.folder)
        ):
            generator = Generator(
                target.address,
                "image" if target.kind == "release_images" else "wheel",
                target.fields["stage"],
                target.origin,
            )
            if not project.spec.matrix:  # That takes the place of its flavors.
                generator.check(project)
            self._generators.append((generator, project))
            for name, (root, _) in generator.roots(project).items():
                yield name, project, root.node, root.labels

    def _kept(self, target: Declared, name: str, product: _T) -> _T:
        """Gives a product its address, by which tests and indexes can then name it."""
        address = target.address_of(name) if name else target.address
        product = replace(product, address=address, origin=target.origin)
        for spelling in {target.address, full_address(address, "")}:
            self._products.setdefault(spelling, []).append(product)
        return product

    def _images(self, target: Declared) -> Iterator[ImageTarget]:
        naming = Naming.of(target.name, target.fields)
        for name, project, node, labels in self._generated(target):
            image = ImageTarget(
                "",
                project,
                node,
                flavor=labels.get("flavor", ""),
                arch=labels.get("arch", ""),
                naming=naming,
                follows_last_stage=not name and "#" not in target.fields["stage"],
            )
            yield self._kept(target, name, image)

    def _wheels(self, target: Declared) -> Iterator[WheelTarget]:
        for name, project, node, labels in self._generated(target):
            flavor = next((one for one in project.spec.flavors if one.name == name), None)
            architectures = tuple(target.fields.get("architectures", ()))
            wheel = WheelTarget(
                "",
                project,
                node,
                flavor=labels.get("flavor", ""),
                local=flavor.local if flavor else target.fields["local"],
                architectures=flavor.wheel_architectures if flavor else architectures,
                platform_tag=target.fields.get("platform_tag"),
            )
            yield self._kept(target, name, wheel)

    def _named(self, owner: Declared, text: str) -> list[Target]:
        """The images or wheels at an address, or its stage. Empty for another Dockerfile's."""
        address = full_address(text, owner.folder)
        head = address.partition("#")[0]
        if head in self._projects:
            stage = self._stage(owner, text)
            return [Target(address, *stage)] if stage else []
        is_missing = head in self._products and address not in self._products
        if is_missing or (head not in self._declared and head not in self._dockerfiles):
            raise owner.error(f"there is no target {address}.", suggest(address, self._products))
        return self._products.get(address, [])

    @cached_property
    def _dockerfiles(self) -> set[str]:
        return {
            target.address
            for path, data in self._files.items()
            if b"dockerfile_stages" in data
            for target in declared_in(data, path, "dockerfile_stages", ["name"])
        }

    def _tests(self, target: Declared) -> Iterator[TestTarget]:
        values, folder = target.fields, target.folder
        if target.kind == "image_test":
            if bool(values.get("source")) == bool(values.get("command")):
                raise target.error("it takes either `source` or `command`.", "give one of them.")
            for image in self._named(target, values["image"]):
                yield self._test(target, target.address, image, values.get("source", ""))
            return
        images = [image for text in values["images"] for image in self._named(target, text)]
        found = self._view.glob(self._root / folder, values.get("sources", TEST_FILES))
        sources = [source for source in found if posixpath.basename(source) != "conftest.py"]
        if not sources:
            raise target.error("`sources` matches no file.", "correct the globs.")
        addresses = [full_address(text, folder) for text in values["images"]]
        self._test_generators.append(generator := TestGenerator(target.address, sources, addresses))
        for image in images:
            for source in sources:
                address = target.address_of(generator.name(source, image.address))
                yield self._test(target, address, image, source)

    def _test(self, target: Declared, address: str, image: Target, source: str) -> TestTarget:
        values, owners = target.fields, dict[str, list[str]]()
        self._add_files(target, owners)
        command = values.get("command", ())
        shared_variables = self._toml.texts("test", "extra_env_vars")
        own_variables = values.get("extra_env_vars", ())
        timeout = values.get("timeout") or self._toml.number("test", "timeout_default")
        longest = self._toml.number("test", "timeout_maximum")
        try:
            needs = Needs.of(values)
        except InputError as error:
            raise target.error(error.cause, error.fix) from None
        return TestTarget(
            address,
            image.project,
            image.node,
            flavor=image.flavor,
            arch=image.arch,
            origin=target.origin,
            image=image.address,
            source=source and posixpath.normpath(posixpath.join(target.folder, source)),
            command=command if isinstance(command, str) else tuple(command),
            files=sorted({file for files in owners.values() for file in files}),
            env=test_variables(shared_variables, own_variables, os.environ, self._root),
            network=bool(values.get("network")),
            timeout=min(timeout, longest) if timeout and longest else timeout,
            needs=needs,
            dependencies=list(owners),
        )

    def _add_files(self, target: Declared, owners: dict[str, list[str]]) -> None:
        """Adds, by address, the files of each of its dependencies, however far down."""
        for text in target.fields.get("dependencies", ()):
            address = full_address(text, target.folder)
            head, path = address.partition("#")[0], address.rpartition(":")[0]
            if address in owners or head in self._dockerfiles or head in self._products:
                continue
            if self._view.is_file(self._root / path.removeprefix("//")):
                owners[address] = [path.removeprefix("//")]
            elif owner := self._file_target(address):
                globs = owner.fields.get("sources") or [*filter(None, [owner.fields.get("source")])]
                files = self._view.glob(self._root / owner.folder, globs)
                owners[address] = [posixpath.join(owner.folder, file) for file in files]
                self._declared[address] = owner
                self._add_files(owner, owners)
            else:
                cause = f"{target.address}: only Pants can tell which files {text} stands for."
                fix = f"make it a `files` target; or {_AS_LITERALS}"
                raise NeedsPantsError(cause, fix, target.origin)

    def _file_target(self, address: str) -> Declared | None:
        folder = address.rpartition(":")[0].removeprefix("//")
        known = ("name", "source", "sources", "dependencies")
        targets = (
            target
            for path, data in self._files.items()
            if posixpath.dirname(path) == folder
            for kind in _FILE_KINDS
            for target in declared_in(data, path, kind, known)
        )
        return next((target for target in targets if target.address == address), None)

    def _index(self, target: Declared) -> IndexTarget | None:
        named = (one for text in target.fields["wheels"] for one in self._named(target, text))
        wheels = [one for one in named if isinstance(one, WheelTarget)]
        place = {name: target.fields[name] for name in DESTINATION_FIELDS if name in target.fields}
        return IndexTarget(target.address, wheels, place, target.origin) if wheels else None
