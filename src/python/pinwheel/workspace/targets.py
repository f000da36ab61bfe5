"""What is released and tested: images, wheels, tests and wheel indexes.

Pants makes these of its targets, and the command of its flags and the BUILD files that it can
read. Every verb takes them from there on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pinwheel.errors import InputError
from pinwheel.graph.nodes import ARCH, FLAVOR
from pinwheel.workspace import image_names
from pinwheel.workspace.container_needs import Needs
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp

# Stands in for a version that is not known yet, in a dry run.
UNKNOWN_VERSION = "VERSION"
TEST_FILES = ("test_*.py", "*_test.py")  # What pytest collects by default.


@dataclass(frozen=True, eq=False)
class Target:
    """Something that rests on one node of one project."""

    address: str  # For what no BUILD file declares, the name that messages give it.
    project: Project
    node: str
    flavor: str = ""
    arch: str = ""
    origin: str = ""  # The file and line that declare it.

    @property
    def labels(self) -> dict[str, str]:
        return {axis: value for axis, value in ((FLAVOR, self.flavor), (ARCH, self.arch)) if value}

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(f"{self.address}: {cause}", fix, self.origin)


@dataclass(frozen=True)
class Naming:
    """The fields of a `release_image` that name and stamp it. None of them is in a key."""

    name: str = ""  # That of its target.
    repository: str = ""
    registries: Sequence[str] = ()
    image_tags: Sequence[str] = ("latest",)
    nightly_repositories: Sequence[str] = ()
    version_from: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, values: Mapping[str, Any]) -> Naming:
        known = {one.name: values[one.name] for one in fields(cls) if one.name in values}
        return cls(**{**known, "name": name})

    @property
    def is_default(self) -> bool:
        return not (self.repository or self.registries) and [*self.image_tags] == ["latest"]


@dataclass(frozen=True, eq=False)
class ImageTarget(Target):
    """An image with its names."""

    naming: Naming = field(default_factory=Naming)
    given_names: Sequence[str] = ()  # Whole names, as from -t, in place of those of `naming`.
    follows_last_stage: bool = False  # Its target names no stage, but only the Dockerfile.

    @property
    def repository(self) -> str:
        """What its documents call it."""
        if own := self.naming.repository or self.naming.name:
            return own
        return image_names.split_tag(self._whole_names[0])[0]

    @property
    def is_published(self) -> bool:
        """A bake target's tag with no slash, as Compose files have, is for the engine alone."""
        if self.given_names or self._registries:
            return True
        return bool(self._whole_names) and all("/" in name for name in self._whole_names)

    def names(self, fallback_version: str = "") -> tuple[str, ...]:
        settings, naming = self.project.settings, self.naming
        suffix = f"-{settings.nightly}" if settings.nightly else ""
        nightly = naming.nightly_repositories if suffix else ()
        with self._named_in_errors():
            values = self._placeholders(fallback_version)
            if whole := self._whole_names:
                return image_names.moved_names(whole, settings.registries, nightly, suffix)
            if not naming.name:
                return ()
            tags = [tag + suffix for tag in naming.image_tags]
            repositories = nightly or [self.repository]
            return image_names.image_names(self._registries, repositories, tags, values)

    def stamp(self, checkout: Path | None, fallback_version: str = "") -> Stamp:
        """The image's labels and annotations.

        Without a `checkout`, git's placeholders stay as they are.
        """
        bake, naming = self.project.spec.bake, self.naming
        with self._named_in_errors():
            own = Stamp.of(naming.labels, map("=".join, naming.annotations.items()))
            if naming.labels or naming.annotations:
                own = own.filled(self._placeholders(fallback_version), checkout)
        return bake.stamp.below(own) if bake else own

    def check_names_differ(self, siblings: Iterable[ImageTarget]) -> None:
        """Refuses a name that another image has too.

        `siblings` are all that its generator makes, selected or not.
        """
        names = set(self.names(UNKNOWN_VERSION))
        for other in (other for other in siblings if other.address != self.address):
            if shared := names.intersection(other.names(UNKNOWN_VERSION)):
                cause = f"{other.address} is also named {min(shared)}."
                raise self.error(cause, "put {flavor_tag} and {arch_tag} in each tag.")

    @property
    def _registries(self) -> Sequence[str]:
        return self.project.settings.registries or self.naming.registries

    @property
    def _whole_names(self) -> Sequence[str]:
        bake = self.project.spec.bake
        return self.given_names or (
            (bake.tags or bake.names) if bake and self.naming.is_default else ()
        )

    def _placeholders(self, fallback_version: str) -> dict[str, str]:
        project, values = self.project, {}
        version = project.settings.version.removeprefix("v")
        if self.flavor:
            values = image_names.flavor_values(project.spec.flavors, self.flavor, self.arch or None)
        if pin := self.naming.version_from:
            nodes, is_release = project.closure([self.node]), not project.settings.nightly
            pinned = image_names.version_from(pin, nodes, is_release)
            version = version or pinned
        if version or fallback_version:
            values["version"] = version or fallback_version
        return values

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(error.cause, error.fix) from None


@dataclass(frozen=True, eq=False)
class WheelTarget(Target):
    """The one wheel at the root of a stage."""

    local: str = ""
    architectures: tuple[str, ...] = ()
    platform_tag: str | None = None


@dataclass(frozen=True, eq=False)
class TestSpec:
    """A pytest file or a command, and all that it needs but an image."""

    __test__ = False  # Or pytest would collect this class where a test imports it.

    source: str = ""  # From the root.
    command: str | tuple[str, ...] = ()
    files: Sequence[str] = ()  # Those that it needs, beside what comes with `source`.
    env: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    timeout: float | None = None
    needs: Needs = field(default_factory=Needs)


@dataclass(frozen=True, eq=False)
class TestTarget(TestSpec, Target):
    """A test that runs in one image."""

    image: str = ""  # The address of the image or the stage.
    dependencies: Sequence[str] = ()  # The addresses of the targets that own `files`.


@dataclass(frozen=True, eq=False)
class IndexTarget:
    """A package index, and the wheels that it is to list."""

    address: str
    wheels: Sequence[WheelTarget]
    destination: Mapping[str, str]  # The fields that say where they go.
    origin: str = ""


@dataclass(frozen=True)
class Targets:
    """The targets of a run."""

    images: Sequence[ImageTarget] = ()
    wheels: Sequence[WheelTarget] = ()
    tests: Sequence[TestTarget] = ()
    indexes: Sequence[IndexTarget] = ()
    stage_files: Sequence[Target] = ()  # Only Pants has a use for these.

    @property
    def on_nodes(self) -> list[Target]:
        return [*self.images, *self.wheels, *self.tests]

    def tests_of(self, image: Target) -> list[TestTarget]:
        """The tests that run in an image's stage, or in one of that stage's platforms."""
        nodes = {image.node, *image.project.platforms_of(image.node).values()}
        own = (test for test in self.tests if test.project.name == image.project.name)
        return [test for test in own if test.node in nodes]


def nodes_of(targets: Iterable[Target]) -> dict[Project, list[str]]:
    """The nodes that these targets rest on, by project."""
    found: dict[Project, dict[str, None]] = {}
    for target in targets:
        found.setdefault(target.project, {})[target.node] = None
    return {project: list(nodes) for project, nodes in found.items()}


def test_variables(
    shared: Iterable[str], own: Iterable[str], host: Mapping[str, str], root: Path
) -> dict[str, str]:
    """A test's variables, from `[test].extra_env_vars` and its own `extra_env_vars`.

    The former are meant for the host's tests too, so only those count that bring nothing of the
    host: a bare name takes the host's value, and a search path would replace the image's own.
    """
    found = {}
    for name, has_value, value in (entry.partition("=") for entry in shared):
        if has_value and not name.endswith(("PATH", "HOME")) and str(root) not in value:
            found[name] = value
    for name, has_value, value in (entry.partition("=") for entry in own):
        if has_value or name in host:
            found[name] = value if has_value else host[name]
    return found
