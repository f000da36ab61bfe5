"""`pins` and `bake`: the graph's facts for scripts and for plain buildx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pinwheel.errors import InputError
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import ARCH, FLAVOR, Pin
from pinwheel.release import bake_export
from pinwheel.release.provenance import listing
from pinwheel.workspace.targets import ImageTarget


def pins(found: Sequence[Pin], as_json: bool) -> str:
    return listing.as_json(found) if as_json else listing.as_env(found)


def bake(session: Session, images: Mapping[str, ImageTarget], folder: str) -> str:
    """Writes a bake file with a target of each name, and the pins' files. Gives its path."""
    projects = {image.project.name: image.project for image in images.values()}
    if len(projects) != 1:
        cause = f"a bake file is for one Dockerfile, and the images are of {len(projects)}."
        raise InputError(cause, "name `release_image` targets of one.")
    (project,) = projects.values()
    if project.spec.links or project.spec.bake:
        cause = "it comes from a bake file, or is built on another of the repository's images."
        raise InputError(cause, "build it with Pinwheel.", project.plan.dockerfile)
    entries = []
    for name, image in images.items():
        cell = {FLAVOR: image.flavor or None, ARCH: image.arch or None}
        if not (root := bake_export.root_of(project.plan, image.node, cell)):
            raise image.error("no flavor lists its stage.", "add it to `images`.")
        entries.append(bake_export.BakeTarget(name, root.stage, root.labels, image.names()))
    trees = bake_export.pins_of(project.plan, entries, folder)
    folders = {pin.name: path for pin, path in trees}
    text = bake_export.bake_file(project.spec, project.overrides, project.context, entries, folders)
    bake_export.write(session, file := f"{folder}/docker-bake.json", text, trees)
    return file
