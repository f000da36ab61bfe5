"""`package`: what Pants puts in `dist/` for an image, a stage or a wheel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinwheel.engine.images import stored_name
from pinwheel.execute import image_file
from pinwheel.execute.actions import local_result, stage_result
from pinwheel.execute.finished_images import finish
from pinwheel.execute.image_file import SUFFIX
from pinwheel.execute.made_inputs import keep as keep_input
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.stage_wheels import WheelSpec
from pinwheel.graph.nodes import platform_word
from pinwheel.release import image_release
from pinwheel.release.provenance.describe import documents_of
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import ImageTarget, Target

__all__ = [
    "SUFFIX",
    "PackagedImage",
    "WheelSpec",
    "image",
    "keep_input",
    "stage",
    "stage_result",
    "wheel_documents",
]


@dataclass(frozen=True)
class PackagedImage:
    """An image that stays in the engine or the shared store, and the files that stand for it."""

    result: Result
    names: Sequence[str]
    files: Mapping[str, bytes]  # By the ending of each name. The first is `SUFFIX`.

    @property
    def lasting_name(self) -> str:
        """A name that can only ever mean this image."""
        return stored_name(self.result.identity)


def image(scheduler: Scheduler, target: ImageTarget, load: bool) -> PackagedImage:
    """Builds an image target.

    With `load`, it is brought to the engine even if the shared store has it.
    """
    names, stamp = target.names(), target.stamp(scheduler.settings.workspace)
    images = finish(scheduler, target.project, target.node, stamp, names, load)
    platforms = {one.platform: one.image for one in images} if images[1:] else None
    files = {SUFFIX: image_file.dump(images[0].image, names, platforms)}
    for one in images if scheduler.settings.provenance else ():
        infix = f".{platform_word(one.platform)}" if platforms else ""
        documents = image_release.documents(scheduler, target.project, one, target.repository)
        files.update((infix + document.suffix, document.data) for document in documents)
    return PackagedImage(images[0].image, names, files)


def stage(scheduler: Scheduler, project: Project, node: str) -> PackagedImage:
    result = local_result(scheduler, project, node)
    names = (stored_name(result.identity),)
    return PackagedImage(result, names, {SUFFIX: image_file.dump(result, names)})


def wheel_documents(scheduler: Scheduler, target: Target, wheel: Result) -> dict[str, bytes]:
    """The provenance documents of a wheel, by the ending of each name."""
    digest = f"sha256:{wheel.identity}"
    documents = documents_of(scheduler, target.project, target.node, "wheel", wheel.file, digest)
    return {document.suffix: document.data for document in documents}
