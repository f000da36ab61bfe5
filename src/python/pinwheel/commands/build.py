"""`build`: the images of a project, tagged, and pushed or written to a folder if asked."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.builds import tags
from pinwheel.builds.scheduler import Job, Steps
from pinwheel.builds.session import Session
from pinwheel.builds.summary import Event, subjects
from pinwheel.builds.thread_driver import Progress
from pinwheel.commands import running
from pinwheel.engine import contents
from pinwheel.engine.client import stored_name
from pinwheel.errors import InputError
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.project.project import Project
from pinwheel.provenance.describe import documents_of
from pinwheel.publishing.images import ImageRelease, push_image


@dataclass(frozen=True)
class BuiltImage:
    node: str
    digest: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Build:
    images: list[BuiltImage]
    events: Sequence[Event] = field(repr=False)

    @property
    def built(self) -> list[str]:
        return subjects(self.events, "built")

    @property
    def reused(self) -> list[str]:
        """What was found in a store. Nothing behind such a node is looked for."""
        return subjects(self.events, "reused")

    @property
    def warnings(self) -> list[str]:
        return subjects(self.events, "warning")


@dataclass(frozen=True)
class Delivery:
    """What is done with each image once it is built."""

    load: bool = True  # Without it, an image may stay in the shared store.
    push: bool = False
    move_tags: bool = True
    provenance: bool = False
    outputs: Sequence[str] = ()  # Values of buildx's --output.


def build(
    project: Project,
    names: Sequence[str] = (),
    output: str | Path | None = None,
    progress: Progress = nullcontext,
) -> Build:
    """Builds the project's targets into the engine. `output` is a folder for the image's files."""
    outputs = [contents.folder_output(Path(output))] if output else []
    return deliver(project, names, Delivery(outputs=outputs), progress)


def publish(
    project: Project,
    names: Sequence[str],
    move_tags: bool = False,
    progress: Progress = nullcontext,
) -> Build:
    """Builds, and pushes each image with its bill of materials and provenance. It runs no test."""
    delivery = Delivery(load=False, push=True, move_tags=move_tags, provenance=True)
    return deliver(project, names, delivery, progress)


def deliver(
    project: Project, names: Sequence[str], delivery: Delivery, progress: Progress = nullcontext
) -> Build:
    roots = project.roots(project.selected_flavors)
    if delivery.push and not names:
        raise InputError("an image needs a name to be pushed.", "give it with -t.")
    if delivery.outputs and len(roots) > 1:
        cause = f"an output holds one image, and there are {len(roots)}."
        raise InputError(cause, f"name one, as in --target {roots[0].node}.")
    named = _names_by_node(project, roots, names)
    if delivery.push:
        project.check_release(named)
    driver = running.start(project, list(named), progress)
    images = driver.run(_deliver(project, node, own, delivery) for node, own in named.items())
    return Build(images, driver.events)


def _deliver(
    project: Project, node: str, names: tuple[str, ...], delivery: Delivery
) -> Steps[BuiltImage]:
    image = yield from tags.named_image(node, names, delivery.load or bool(delivery.outputs))
    for output in delivery.outputs:
        yield Job(f"Exporting {node}", _export, (image.identity, output))
    digest = image.identity
    if delivery.push:
        documents = []
        if delivery.provenance:
            name = names[0].rpartition(":")[0]
            documents = yield from documents_of(project, node, "image", name, image.identity)
        movable = [name for name in names if delivery.move_tags or name.endswith(":latest")]
        release = ImageRelease(image.identity, names, movable, documents, project.base_names(node))
        digest = yield Job(f"Pushing {', '.join(names)}", push_image, (release,))
    return BuiltImage(node, digest, names)


def _export(session: Session, image_id: str, output: str) -> None:
    with session.store.scratch() as scratch:
        contents.export(session.engine, stored_name(image_id), output, scratch)


def _names_by_node(
    project: Project, roots: Sequence[Root], templates: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    named: dict[str, tuple[str, ...]] = {root.node: () for root in roots}
    owners: dict[str, str] = {}
    for root in roots:
        values = {**root.labels, "stage": root.stage}
        if flavor := root.labels.get(FLAVOR):
            values.update(tags.flavor_values(project.recipe.flavors, flavor, root.labels.get(ARCH)))
        for template in templates:
            has_tag = ":" in template.rpartition("/")[2]
            repository, _, tag = template.rpartition(":") if has_tag else (template, "", "latest")
            (name,) = tags.image_names([], [repository], [tag], values)
            if name not in owners:
                named[root.node] += (name,)
            if owners.setdefault(name, root.node) != root.node:
                cause = f"{owners[name]} and {root.node} would both be named {name}."
                known = " ".join(f"{{{word}}}" for word in (*root.labels, "stage"))
                raise InputError(cause, f"name one with --target, or use some of {known}.")
    return named
