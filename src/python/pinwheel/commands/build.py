"""`build`: the images of a project, tagged, and pushed or written to a folder if asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.commands import startup
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.engine.client import stored_name
from pinwheel.errors import InputError
from pinwheel.execute import image_transfers
from pinwheel.execute.actions import removed
from pinwheel.execute.calls import call, job
from pinwheel.execute.finished_images import Finished, finish
from pinwheel.execute.refresh import pullable_bases
from pinwheel.execute.scheduler import Progress, Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event, subjects
from pinwheel.settings.declarations import with_changes
from pinwheel.workspace import outputs, selection
from pinwheel.workspace.build_files import NeedsPantsError
from pinwheel.workspace.name_claims import Claims
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp
from pinwheel.workspace.targets import Targets, WheelTarget

if TYPE_CHECKING:
    from pinwheel.release.cosign import Signer
    from pinwheel.release.image_push import ImageRelease
    from pinwheel.release.index_push import IndexRelease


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
    wheels: Sequence[Path] = ()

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
    wheel_folder: Path | None = None  # It gets the wheels, retagged and audited.


def build(
    project: Project,
    names: Sequence[str] = (),
    output: str | Path | None = None,
    progress: Progress = nullcontext,
) -> Build:
    """Builds the project's targets into the engine. `output` is a folder for the image's files."""
    folders = [contents.folder_output(Path(output))] if output else []
    return deliver([project], names, Delivery(outputs=folders), progress)


def publish(
    project: Project,
    names: Sequence[str],
    move_tags: bool = False,
    progress: Progress = nullcontext,
) -> Build:
    """Builds, and pushes each image with its bill of materials and provenance. It runs no test."""
    delivery = Delivery(load=False, push=True, move_tags=move_tags, provenance=True)
    return deliver([project], names, delivery, progress)


def deliver(
    projects: Sequence[Project],
    names: Sequence[str],
    delivery: Delivery,
    progress: Progress = nullcontext,
) -> Build:
    """Builds images, and tags, pushes or writes them.

    `names` and `delivery` override a bake file. Nothing is pushed until all is built.
    """
    declared, warnings = _declared(projects, names, delivery)
    images = [one for project in projects for one in _wanted(project, names, delivery, declared)]
    wheels = _wheels(projects, declared) if delivery.wheel_folder else []
    if delivery.outputs and len(images) > 1:
        cause = f"an output holds one image, and there are {len(images)}."
        raise InputError(cause, f"name one, as in --target {projects[0].name or images[0].node}.")
    if delivery.push and not any(image.names for image in images):
        raise InputError(
            "an image needs a name to be pushed.", "give it with -t, or use `publish`."
        )
    claims, nodes = Claims(), dict[Project, list[str]]()
    for image in images:
        claims.add(
            image.label,
            (image.label, repr(image.delivery.stamp)),
            image.names,
            "give each its own tags.",
        )
        outputs.check(image.delivery.outputs, image.project.platforms_of(image.node))
        if image.is_pushed:
            image.project.check_release([image.node])
        nodes.setdefault(image.project, []).append(image.node)
    for wheel in wheels:
        nodes.setdefault(wheel.project, []).append(wheel.node)
    is_release = any(image.is_pushed for image in images)
    scheduler = startup.start(nodes or {projects[0]: []}, progress, is_release=is_release)
    scheduler.events += [Event("warning", text) for text in warnings]
    built = dict(zip(images, scheduler.results(call(_build, image) for image in images)))
    pushed = {image: built[image] for image in images if image.is_pushed}
    digests = _push_all(scheduler, pushed) if pushed else {}
    described = [_described(image, built[image], digests.get(image)) for image in images]
    files = _write_wheels(scheduler, wheels, delivery.wheel_folder) if delivery.wheel_folder else []
    return Build(described, scheduler.events, files)


def with_bases_refreshed(projects: Sequence[Project]) -> list[Project]:
    """The projects as --pull wants them: their bases are looked up again."""
    nodes = [
        node
        for project in projects
        for node in project.closure(root.node for root in project.roots(project.selected_flavors))
    ]
    settings = with_changes(projects[0].settings, {"refresh": pullable_bases(nodes)})
    return [replace(project, settings=settings) for project in projects]


def _declared(
    projects: Sequence[Project], names: Sequence[str], delivery: Delivery
) -> tuple[Targets, list[str]]:
    """The selected targets of BUILD files, and a warning if those could not be read.

    Their images count only where no flag says what becomes of an image. A push of their names is
    left to `publish`, which tests them first.
    """
    takes_images = not (names or delivery.push or delivery.outputs)
    if not any(one.declaration for one in projects) or not (takes_images or delivery.wheel_folder):
        return Targets(), []
    from pinwheel.workspace import declared_targets

    try:
        found = selection.selected(declared_targets.read(projects).targets)
    except NeedsPantsError as error:
        if delivery.wheel_folder:
            raise
        return Targets(), [
            f"{error.file}: no image gets its names from a BUILD file: {error.cause}"
        ]
    return found if takes_images else replace(found, images=()), []


def _wheels(projects: Sequence[Project], declared: Targets) -> Sequence[WheelTarget]:
    of_flavors = (wheel for one in projects for wheel in selection.wheels_of_flavors(one))
    if wheels := declared.wheels or list(of_flavors):
        return wheels
    fix = "declare a `kernel_wheel` in a BUILD file, or list a stage in a flavor's `wheels`."
    raise InputError("there is no wheel to write.", fix, projects[0].plan.dockerfile)


def _write_wheels(scheduler: Scheduler, wheels: Sequence[WheelTarget], folder: Path) -> list[Path]:
    from pinwheel.execute.stage_wheels import wheel_of

    built = scheduler.results(call(wheel_of, wheel, folder) for wheel in wheels)
    return [folder / wheel.result.file for wheel in built]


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


def _wanted(
    project: Project, names: Sequence[str], delivery: Delivery, declared: Targets
) -> list[_Wanted]:
    if bake := project.spec.bake:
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
    found = []
    named = selection.names_by_node(project, project.roots(project.selected_flavors), names)
    for node, own_names in named.items():
        own = (one for one in declared.images if one.project is project and one.node == node)
        images = [] if bake else list(own)
        for image in images:
            stamp = image.stamp(project.workspace).below(delivery.stamp)
            found.append(_Wanted(project, node, image.names(), replace(delivery, stamp=stamp)))
        if not images:
            found.append(_Wanted(project, node, own_names, delivery))
    return found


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
    from pinwheel.release.image_release import check_release, push_release

    releases = scheduler.results(call(_release, *pair) for pair in built.items())
    scheduler.results(job("", check_release, release) for release in releases)
    pushes = (job(f"Pushing {', '.join(one.names)}", push_release, one) for one in releases)
    return dict(zip(built, scheduler.results(pushes)))


def _release(
    scheduler: Scheduler, wanted: _Wanted, images: Sequence[Finished]
) -> ImageRelease | IndexRelease:
    from pinwheel.release.image_release import release_of
    from pinwheel.release.provenance.release_record import ReleaseRecord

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
    if not image_transfers.load(session, image_id):
        raise removed(image_id)
    with session.store.scratch() as scratch:
        contents.export(session.engine, stored_name(image_id), output, scratch)
