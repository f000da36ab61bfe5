"""What `release_images`, `kernel_wheels` and `image_tests` generate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.workspace.flavors import Flavor
from pinwheel.workspace.project import Project


@dataclass(frozen=True)
class Generator:
    """A `release_images` or a `kernel_wheels`, with a target for each flavor of its stage."""

    address: str
    kind: Literal["image", "wheel"]
    stage: str
    origin: str = ""

    def check(self, project: Project) -> None:
        stages = [stage.label for stage in project.spec.dockerfile.stages]
        own = project.declaration.address if project.declaration else project.name
        if not project.spec.flavors:
            single = "release_image" if self.kind == "image" else "kernel_wheel"
            fix = f'write a `{single}` with stage="{own}#{self.stage.lower()}".'
            raise InputError(f"{self.address}: {own} has no flavors.", fix, self.origin)
        if self.stage.lower() not in stages:
            cause = f"{self.address}: there is no stage {self.stage.lower()}."
            raise InputError(cause, suggest(self.stage, stages), self.origin)

    def roots(self, project: Project) -> dict[str, tuple[Root, Flavor]]:
        """The root and flavor of each of its targets, by the target's name."""
        stage, is_image = self.stage.lower(), self.kind == "image"
        flavors = {
            flavor.name: flavor
            for flavor in project.spec.flavors
            if stage in (flavor.images if is_image else flavor.wheels)
        }
        return {
            "/".join(root.labels.values()): (root, flavor)
            for root in project.plan.roots
            if root.stage == stage and (flavor := flavors.get(root.labels.get(FLAVOR, "")))
            if (ARCH in root.labels) == (is_image and bool(flavor.architectures))
        }


@dataclass(frozen=True)
class TestGenerator:
    """An `image_tests`, which has a target for each of its files in each of its images."""

    __test__ = False  # Or pytest would collect this class where a test imports it.

    address: str
    sources: Sequence[str]  # From its own folder.
    images: Sequence[str]  # The addresses that its field names.

    def name(self, source: str, image: str) -> str:
        """The name of the test in an image, which is given by its address."""
        target, _, generated = image.partition("@")[0].partition("#")
        own = target.rpartition(":" if ":" in target else "/")[2]
        parts = (source, own if len(self.images) > 1 or not generated else "", generated)
        return "/".join(filter(None, parts))
