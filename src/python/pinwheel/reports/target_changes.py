"""How images, wheels and tests differ under other build args, or from another revision."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.causes import Change
from pinwheel.graph.comparison import Comparison
from pinwheel.graph.nodes import Root
from pinwheel.reports.impact_report import Entry, Kind, Removal, Republication
from pinwheel.text import capped, shorten
from pinwheel.workspace import pytest_inputs
from pinwheel.workspace.build_files import Declared, difference
from pinwheel.workspace.generators import Generator, TestGenerator
from pinwheel.workspace.image_dependencies import full_address
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import (
    UNKNOWN_VERSION,
    ImageTarget,
    Naming,
    Target,
    Targets,
    TestTarget,
    WheelTarget,
)

_NAMING = frozenset(one.name for one in fields(Naming))


@dataclass(frozen=True)
class Compared:
    """A project beside its old self."""

    project: Project
    before: Project | None
    comparison: Comparison
    joined: Joined[Project] | None = None  # What names its nodes, if the comparison is of several.

    def of_node(self, node: str) -> Change | None:
        name = self.joined.name(self.project, node) if self.joined else node
        return self.comparison.of_node(name)

    def of_root(self, root: Root) -> Change | None:
        """An edit can give a flavor's root another node, so it is found by its labels."""
        root = self.joined.root(self.project, root) if self.joined else root
        roots = self.comparison.new.plan.roots
        same = (one for one in roots if (one.stage, one.labels) == (root.stage, root.labels))
        return self.comparison.of_root(next(same, root))


@dataclass(frozen=True)
class Edits:
    """What has changed since a revision, beside the plans."""

    root: Path = Path()
    files: Sequence[str] = ()  # From the root.
    # By address, the targets of at least those BUILD files that have changed.
    old: Mapping[str, Declared] = field(default_factory=dict)
    new: Mapping[str, Declared] = field(default_factory=dict)
    # By test, the changed and deleted files of its dependencies.
    dependency_files: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def redeclared(self, address: str, but_for: Collection[str] = ()) -> str:
        """How the declaration behind an address differs. Empty if it does not."""
        own = _declaration_of(address)
        return difference(self.old.get(own), self.new.get(own), but_for)


class TargetChanges:
    """The changes of some targets. `compared` is by the name of each of their projects."""

    def __init__(self, targets: Targets, compared: Mapping[str, Compared], edits: Edits) -> None:
        self._targets, self._compared, self._edits = targets, compared, edits
        self._images = {image.address: image for image in targets.images}

    def entries(self) -> dict[Target, Entry]:
        kinds: Sequence[tuple[Kind, Sequence[Target]]] = (
            ("image", self._targets.images),
            ("wheel", self._targets.wheels),
            ("test", self._targets.tests),
            ("copy", self._targets.stage_files),
        )
        found = {}
        for kind, targets in kinds:
            for target in targets:
                base_address, _, variant = target.address.partition("#")
                if isinstance(target, TestTarget):
                    change = self._of_test(target)
                else:
                    change = self._of_content(target)
                found[target] = Entry(
                    base_address, variant, {"address": target.address}, change, kind=kind
                )
        return found

    def republications(self) -> dict[ImageTarget, Republication]:
        """The images that stay as they are, and need only new names or stamps."""
        found = {}
        for image in self._targets.images:
            if not self._of_content(image) and (cause := self._why_renamed(image)):
                found[image] = Republication(image.address, cause, _names(image))
        return found

    def _of_content(self, target: Target) -> Change | None:
        """The change of an image's or a wheel's content."""
        compared, own = self._compared[target.project.name], _name_of(target.address)
        if cause := self._edits.redeclared(target.address, but_for=_NAMING):
            return Change((cause,), (own,))
        roots = target.project.plan.roots if target.flavor else ()
        root = next((r for r in roots if (r.node, r.labels) == (target.node, target.labels)), None)
        if change := compared.of_root(root) if root else compared.of_node(target.node):
            return change.passed_to(own)
        if not (before := compared.before):
            return None
        is_last = isinstance(target, ImageTarget) and target.follows_last_stage
        if is_last and before.last_nodes != [target.node]:
            return Change(("another stage is now the last",), (own,))
        if isinstance(target, WheelTarget) and root:
            flavors = (one.spec.flavors for one in (before, target.project))
            old, new = (next(f for f in its if f.name == target.flavor) for its in flavors)
            if (old.local, old.wheel_architectures) != (new.local, new.wheel_architectures):
                return Change((f"{old.file} gives it another version or other GPUs",), (own,))
        return None

    def _of_test(self, test: TestTarget) -> Change | None:
        edits, own, image = self._edits, _name_of(test.address), self._images.get(test.image)
        compared = self._compared[test.project.name]
        if change := self._of_content(image) if image else compared.of_node(test.node):
            return change.passed_to(own)
        for address in (test.address, *test.dependencies):
            if cause := edits.redeclared(address):
                return Change((cause,), (_name_of(address),))
        files = [*edits.dependency_files.get(test.address, ())]
        if test.source and edits.files:
            files += pytest_inputs.inputs_among(edits.root, test.source, edits.files)
        causes = tuple(f"file {shorten(file, 200)} changed" for file in sorted(set(files))[:5])
        return Change(causes, (own,)) if causes else None

    def _why_renamed(self, image: ImageTarget) -> str:
        if cause := self._edits.redeclared(image.address):
            return cause
        before = self._compared[image.project.name].before
        if before is None or image.node not in before.plan.nodes:
            return ""
        old = replace(image, project=before)
        if added := [name for name in _names(image) if name not in _names(old)]:
            return f"it is also to be {', '.join(capped(added, 3))}"
        try:
            is_same = old.stamp(None, UNKNOWN_VERSION) == image.stamp(None, UNKNOWN_VERSION)
        except InputError:  # Publishing it says what is wrong.
            is_same = True
        return "" if is_same else "it has other labels or annotations"


def removals(
    generators: Sequence[tuple[Generator, Compared]], tests: Sequence[TestGenerator]
) -> Iterator[Removal]:
    """The images, wheels and tests that a retired flavor or architecture takes away."""
    for generator, compared in generators:
        then = generator.roots(compared.before) if compared.before else {}
        gone = [name for name in then if name not in generator.roots(compared.project)]
        yield from (Removal(generator.address, name, generator.kind) for name in gone)
        for test in (test for test in tests if _declaration_of(generator.address) in test.images):
            images = (f"{generator.address}#{name}" for name in gone)
            names = (test.name(source, image) for image in images for source in test.sources)
            yield from (Removal(test.address, name, "test") for name in names)


def _names(image: ImageTarget) -> tuple[str, ...]:
    try:
        return image.names(UNKNOWN_VERSION)
    except InputError:  # Publishing it says what is wrong.
        return ()


def _declaration_of(address: str) -> str:
    return full_address(address.partition("#")[0].partition("@")[0], "")


def _name_of(address: str) -> str:
    """The name of its target, without its folder and without what that generates."""
    return _declaration_of(address).rpartition(":")[2]
