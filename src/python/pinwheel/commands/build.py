"""`build`: the images of a project, tagged, and pushed or written to a folder if asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.commands import outputs, running
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.engine.client import stored_name
from pinwheel.errors import InputError
from pinwheel.execute import sharing
from pinwheel.execute.actions import removed
from pinwheel.execute.calls import call, job
from pinwheel.execute.releases import Finished, finish
from pinwheel.execute.scheduler import Progress, Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event, subjects
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.project.image_names import flavor_values, image_names, split_tag
from pinwheel.project.name_claims import Claims
from pinwheel.project.project import Project
from pinwheel.project.stamp import Stamp

if TYPE_CHECKING:
    from pinwheel.publishing.images import ImageRelease
    from pinwheel.publishing.indexes import IndexRelease
    from pinwheel.publishing.signing import Signer


@dataclass(frozen=True)
class BuiltImage:
    node: str
    digest: str
    names: tuple[str, ...]
    # With several, the image of each. `digest` is then that of the index, if that was pushed.
    platforms: Mapping[str, str] = field(default_factory=dict, hash=False)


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
    stamp: Stamp = field(default_factory=Stamp)
    follows_file: bool = False  # A bake file's own `output` may push and export too.
    signer: Signer | None = None


def build(
    project: Project,
    names: Sequence[str] = (),
    output: str | Path | None = None,
    progress: Progress = nullcontext,
) -> Build:
    """Builds the project's targets into the engine. `output` is a folder for the image's files."""
    folders = [contents.folder_output(Path(output))] if output else []
    return deliver(project, names, Delivery(outputs=folders), progress)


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
    return deliver_all([project], names, delivery, progress)


def deliver_all(
    projects: Sequence[Project],
    names: Sequence[str],
    delivery: Delivery,
    progress: Progress = nullcontext,
) -> Build:
    """`names` and `delivery` override a bake file. Nothing is pushed until all is built."""
    images = [image for project in projects for image in _wanted(project, names, delivery)]
    if delivery.outputs and len(images) > 1:
        cause = f"an output holds one image, and there are {len(images)}."
        raise InputError(cause, f"name one, as in --target {projects[0].name or images[0].node}.")
    if delivery.push and not any(image.names for image in images):
        raise InputError("an image needs a name to be pushed.", "give it with -t.")
    claims, nodes = Claims(), dict[Project, list[str]]()
    for image in images:
        claims.add(image.label, image.label, image.names, "give each its own tags.")
        outputs.check(image.delivery.outputs, image.project.platforms_of(image.node))
        if image.is_pushed:
            image.project.check_release([image.node])
        nodes.setdefault(image.project, []).append(image.node)
    first = next(iter(nodes), projects[0])
    if any(image.is_pushed for image in images):
        release = replace(first, options=replace(first.options, is_release=True))
        nodes = {release if project is first else project: own for project, own in nodes.items()}
    scheduler = running.start_all(nodes or {first: []}, progress)
    built = dict(zip(images, scheduler.results(call(_build, image) for image in images)))
    pushed = {image: built[image] for image in images if image.is_pushed}
    digests = _push_all(scheduler, pushed) if pushed else {}
    described = [_described(image, built[image], digests.get(image)) for image in images]
    return Build(described, scheduler.events)


@dataclass(frozen=True, eq=False)
class _Wanted:
    project: Project
    node: str
    names: tuple[str, ...]
    delivery: Delivery

    @property
    def label(self) -> str:
        return self.project.label(Ref("stage", self.node))

    @property
    def is_pushed(self) -> bool:
        return self.delivery.push and bool(self.names)


def _wanted(project: Project, names: Sequence[str], delivery: Delivery) -> list[_Wanted]:
    if bake := project.recipe.bake:
        try:
            asked = outputs.parse(() if delivery.outputs else bake.outputs)
        except InputError as error:
            raise InputError(f"{bake.name}: {error.cause}", error.fix, bake.file) from None
        names = names or asked.names or bake.tags
        push = delivery.push or (asked.push and delivery.follows_file)
        delivery = replace(
            delivery,
            load=asked.load or (delivery.load and push == delivery.push),
            push=push,
            provenance=delivery.provenance or bake.wants_documents,
            outputs=delivery.outputs or (asked.exports if delivery.follows_file else ()),
            stamp=bake.stamp.below(delivery.stamp),
        )
    named = _names_by_node(project, project.roots(project.selected_flavors), names)
    return [_Wanted(project, node, own, delivery) for node, own in named.items()]


def _build(scheduler: Scheduler, wanted: _Wanted) -> list[Finished]:
    delivery = wanted.delivery
    load = delivery.load or bool(delivery.outputs)
    images = finish(scheduler, wanted.project, wanted.node, delivery.stamp, wanted.names, load)
    for output in delivery.outputs:
        for one in images:
            own = output if len(images) == 1 else outputs.for_platform(output, one.platform)
            with scheduler.job(f"Exporting {wanted.label}") as session:
                _export(session, one.image.identity, own)
    return images


def _push_all(
    scheduler: Scheduler, built: Mapping[_Wanted, Sequence[Finished]]
) -> dict[_Wanted, str]:
    """Gives the digest of each. Nothing is pushed until all have been checked."""
    # Slow to import, and most builds push nothing.
    from pinwheel.publishing.releases import check_release, push_release

    releases = scheduler.results(call(_release, *pair) for pair in built.items())
    scheduler.results(job("", check_release, release) for release in releases)
    pushes = (job(f"Pushing {', '.join(one.names)}", push_release, one) for one in releases)
    return dict(zip(built, scheduler.results(pushes)))


def _release(
    scheduler: Scheduler, wanted: _Wanted, images: Sequence[Finished]
) -> ImageRelease | IndexRelease:
    from pinwheel.provenance.release_record import ReleaseRecord
    from pinwheel.publishing.releases import release_of

    project, names, delivery = wanted.project, wanted.names, wanted.delivery
    subject = names[0].rpartition(":")[0] if delivery.provenance else ""
    return release_of(
        scheduler,
        project,
        images,
        stamp=delivery.stamp,
        names=names,
        move_tags=delivery.move_tags,
        subject=subject,
        record=ReleaseRecord.of_checkout(project.workspace, names) if subject else None,
        signer=delivery.signer,
    )


def _described(wanted: _Wanted, images: Sequence[Finished], pushed_as: str | None) -> BuiltImage:
    platforms = {one.platform: one.image.identity for one in images} if images[1:] else {}
    return BuiltImage(wanted.label, pushed_as or images[0].image.identity, wanted.names, platforms)


def _export(session: Session, image_id: str, output: str) -> None:
    if not sharing.load(session, image_id):
        raise removed(image_id)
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
            values.update(flavor_values(project.recipe.flavors, flavor, root.labels.get(ARCH)))
        for template in templates:
            repository, tag = split_tag(template)
            (name,) = image_names([], [repository], [tag], values)
            if name not in owners:
                named[root.node] += (name,)
            if owners.setdefault(name, root.node) != root.node:
                cause = f"{owners[name]} and {root.node} would both be named {name}."
                known = " ".join(f"{{{word}}}" for word in (*root.labels, "stage"))
                raise InputError(cause, f"name one with --target, or use some of {known}.")
    return named
