"""An image as it is released: for each of its platforms, with its stamp and its names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pinwheel.dockerfile.platforms import main_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute import stamped_images, tags
from pinwheel.execute.actions import stage_result
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp


@dataclass(frozen=True)
class Finished:
    platform: str
    node: str
    image: Result  # With its stamp.


def finish(
    scheduler: Scheduler,
    project: Project,
    node: str,
    stamp: Stamp,
    names: Sequence[str],
    load: bool,
) -> list[Finished]:
    """The main platform comes first. It gets the names in the engine, which holds no index."""
    stamp, platforms = _inherited(project, node).below(stamp), project.platforms_of(node)
    if len(platforms) == 1:
        stamp = stamp.without_index()
    else:
        stage_result(scheduler, project, node)  # They are built side by side.
    found: list[Finished] = []
    for platform in dict.fromkeys((main_platform(platforms), *platforms)):
        own = platforms[platform]
        get = partial(stamped_images.stamped, scheduler, project, own, platform, stamp)
        image = get(False) if found else tags.named_image(scheduler, get, names, load)
        found.append(Finished(platform, own, image))
    return found


def _inherited(project: Project, node: str) -> Stamp:
    """The labels that an image inherits.

    Under bake, an image has the labels of the target that it starts from, and so it has here.
    """
    labels: dict[str, str] = {}
    own: set[str] = set()  # Those that a LABEL further on has set anew.
    ref = Ref("stage", next(iter(project.platforms_of(node).values())))
    while ref.is_built:
        if ref.kind == "link":
            project, name = project.follow(ref)
            ref, bake = Ref("stage", name), project.spec.bake
            theirs = bake.stamp.labels if bake else {}
            labels = {**{key: theirs[key] for key in theirs.keys() - own}, **labels}
        stage = project.plan.nodes[ref.name].stage
        own.update(name for step in stage.steps for name in step.labels)
        ref = project.plan.nodes[ref.name].inputs[0]
    return Stamp(labels)
