"""`build`: the images of a project, tagged, and pushed or written to a folder if asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Callable

from pinwheel.commands import startup
from pinwheel.commands.delivery import (
    Delivery,
    WantedImage,
    cache_choice,
    settings_changes,
    wanted_images,
)
from pinwheel.dockerfile.stage import EPOCH, Ref
from pinwheel.engine import contents
from pinwheel.errors import InputError, suggest
from pinwheel.execute import image_transfers
from pinwheel.execute.actions import removed, store_stage
from pinwheel.execute.calls import call, job
from pinwheel.execute.finished_images import Finished, finish
from pinwheel.execute.scheduler import Progress, Scheduler, no_progress
from pinwheel.execute.summary import Event, subjects
from pinwheel.oci.manifests import Manifest
from pinwheel.text import shorten
from pinwheel.workspace import selection
from pinwheel.workspace.attestations import Attestations
from pinwheel.workspace.build_files import NeedsPantsError
from pinwheel.workspace.image_names import split_tag
from pinwheel.workspace.outputs import Export
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp
from pinwheel.workspace.targets import Targets, WheelTarget

if TYPE_CHECKING:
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
    docker_ids: Sequence[str] = field(default=(), repr=False)  # One for each of `images`.
    # By the name of a bake target, or else by node, what buildx's --metadata-file would say.
    metadata: Mapping[str, Mapping[str, object]] = field(default_factory=dict, repr=False)
    used_stdout: bool = field(default=False, repr=False)  # An output was written there.

    @property
    def built(self) -> list[str]:
        return subjects(self.events, "built")

    @property
    def reused(self) -> list[str]:
        """What was found in a store. Nothing behind such a node is looked for."""
        return subjects(self.events, "reused")

    @property
    def unlocked(self) -> list[str]:
        """The stages and bases that were built with the network, as `unlocked_fallback` allows."""
        return subjects(self.events, "unlocked")

    @property
    def warnings(self) -> list[str]:
        return subjects(self.events, "warning")


@dataclass
class _Done:
    """A wanted image, once it is built."""

    platforms: Sequence[Finished]  # The main one is first.
    written: Manifest | None = None  # The manifest or the index that was pushed, or else exported.


def build(
    project: Project,
    names: Sequence[str] = (),
    output: str | Path | None = None,
    progress: Progress = no_progress,
) -> Build:
    """Builds the project's targets into the engine. `output` is a folder for the image's files."""
    folders = [contents.folder_output(Path(output))] if output else []
    return deliver([project], Delivery(names, load=True, outputs=folders), progress)


def publish(
    project: Project,
    names: Sequence[str],
    move_tags: bool = False,
    progress: Progress = no_progress,
) -> Build:
    """Builds, and pushes each image with its bill of materials and provenance. It runs no test."""
    documents = Attestations({"provenance": True})
    delivery = Delivery(
        names, push=True, attestations=documents, is_release=True, move_tags=move_tags
    )
    return deliver([project], delivery, progress)


def deliver(
    projects: Sequence[Project],
    delivery: Delivery,
    progress: Progress = no_progress,
    say: Callable[[str], object] | None = None,
) -> Build:
    """Builds images, and tags, pushes or writes them. Nothing is pushed until all is built."""
    declared, warnings = _declared(projects, delivery)
    images = wanted_images(projects, delivery, declared)
    wheels = _wheels(projects, declared) if delivery.wheel_folder else []
    stages = _named_stages(projects, delivery.stages)
    if delivery.stages:
        images = [image for image in images if image.label in stages]
        wheels = [one for one in wheels if one.project.label(Ref("stage", one.node)) in stages]
    wanted: Sequence[WantedImage | WheelTarget] = [*images, *wheels]
    nodes: dict[Project, list[str]] = {}
    for project, node in (*((one.project, one.node) for one in wanted), *stages.values()):
        nodes.setdefault(project, []).append(node)
    changes, notes = settings_changes(projects, delivery, images)
    cache = cache_choice(projects, delivery)
    if cache.repository:
        changes.update(shared_store=cache.repository, shared_store_write=cache.mode == "max")
    scheduler = startup.start(
        nodes or {projects[0]: []},
        progress,
        changes=changes,
        forces_compression=any(image.asked.forces_compression for image in images),
        is_release=any(image.pushed_names for image in images),
        say=say,
    )
    warnings += [
        *delivery.warnings,
        *notes,
        *cache.notes,
        *(note for image in images for note in image.notes),
    ]
    scheduler.events += [Event("warning", text) for text in warnings]
    delivered = {image.label for image in images}
    storing = [call(store_stage, *stages[label]) for label in stages if label not in delivered]
    for action in storing:
        scheduler.start(action)
    done = dict(zip(images, scheduler.results(call(_build, image) for image in images)))
    scheduler.results(storing)
    _push_all(scheduler, {one: done[one] for one in images if one.pushed_names}, delivery)
    if cache.mode == "min" and not scheduler.settings.source:
        _share_images(scheduler, done)
    return Build(
        images=[_described(*pair) for pair in done.items()],
        events=scheduler.events,
        wheels=_write_wheels(scheduler, wheels, delivery.wheel_folder)
        if delivery.wheel_folder
        else [],
        docker_ids=_docker_ids(scheduler, done) if delivery.wants_docker_ids else (),
        metadata=_metadata(scheduler, done) if delivery.wants_metadata else {},
        used_stdout=any(one.destination == "-" for image in images for one in image.asked.exports),
    )


def _named_stages(
    projects: Sequence[Project], labels: Sequence[str]
) -> dict[str, tuple[Project, str]]:
    every = [*projects[0].others.values(), *projects] if labels else []
    known = {one.label(Ref("stage", node)): (one, node) for one in every for node in one.plan.nodes}
    for label in (label for label in labels if label not in known):
        cause = f"this build has no stage {shorten(label)}."
        raise InputError(cause, suggest(label, known), projects[0].plan.dockerfile)
    return {label: known[label] for label in labels}


def _declared(projects: Sequence[Project], delivery: Delivery) -> tuple[Targets, list[str]]:
    """The selected targets of BUILD files, and a warning if those could not be read.

    Their images count only where no flag says what becomes of an image. A push of their names is
    left to `publish`, which tests them first.
    """
    takes_images = not (delivery.names or delivery.push or any(delivery.outputs))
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


def _build(scheduler: Scheduler, wanted: WantedImage) -> _Done:
    stamp, asked = wanted.stamp, wanted.asked
    if (
        stamp != Stamp(stamp.labels)
        and scheduler.engine
        and not scheduler.engine.has_containerd_store
    ):
        stamp = Stamp(stamp.labels)  # A push and an export add the annotations themselves.
        if not (wanted.pushed_names or asked.exports):
            note = "An annotation has no effect in Docker's classic image store."
            scheduler.events.append(Event("warning", note))
    names = wanted.names if asked.is_stored else ()
    done = _Done(
        finish(scheduler, wanted.project, wanted.node, stamp, names, wanted.must_be_loaded)
    )
    for export in asked.exports:
        done.written = _export(scheduler, wanted, done.platforms, export) or done.written
    return done


def _export(
    scheduler: Scheduler, wanted: WantedImage, platforms: Sequence[Finished], export: Export
) -> Manifest | None:
    from pinwheel.execute import image_exports, step_exports  # Slow to import, and seldom needed.

    project, description = wanted.project, f"Exporting {wanted.label}"
    epoch = project.plan.nodes[platforms[0].node].stage.settings.get(EPOCH)
    if epoch and not export.holds_image:
        export = replace(export, attributes={"source-date-epoch": epoch, **export.attributes})
    if wanted.node in project.roles.with_attributes and not export.holds_image:
        steps = {
            one.platform: partial(step_exports.write, scheduler, project, one.node)
            for one in platforms
        }
        with scheduler.session(description) as session:
            image_exports.write_files(session, steps, export)
        return None
    with scheduler.job(description) as session:
        images = {}
        for one in platforms:
            if not (image := image_transfers.load(session, one.image.identity)):
                raise removed(wanted.label)
            images[one.platform] = image
        if export.holds_image:
            return image_exports.write_layout(session, images, export, wanted.stamp)
        files = {
            platform: partial(image_exports.files_of_image, session, image)
            for platform, image in images.items()
        }
        image_exports.write_files(session, files, export)
    return None


def _push_all(scheduler: Scheduler, built: Mapping[WantedImage, _Done], delivery: Delivery) -> None:
    """Nothing is pushed until all have been checked."""
    if not built:
        return
    from pinwheel.release.image_release import check_release, push_release  # Slow to import.

    releases = scheduler.results(
        call(_release, wanted, done.platforms, delivery) for wanted, done in built.items()
    )
    scheduler.results(job("", check_release, release) for release in releases)
    pushes = (job(f"Pushing {', '.join(one.names)}", push_release, one) for one in releases)
    for done, manifest in zip(built.values(), scheduler.results(pushes)):
        done.written = manifest


def _release(
    scheduler: Scheduler, wanted: WantedImage, images: Sequence[Finished], delivery: Delivery
) -> ImageRelease | IndexRelease:
    from pinwheel.release.image_release import release_of
    from pinwheel.release.provenance.release_record import ReleaseRecord
    from pinwheel.release.push_form import PushForm

    project, names, attestations = wanted.project, wanted.pushed_names, wanted.attestations
    has_record = attestations.are_wanted and "provenance" not in attestations.declined
    return release_of(
        scheduler,
        project,
        images,
        stamp=wanted.stamp,
        names=names,
        move_tags=delivery.move_tags,
        subject=split_tag(names[0])[0] if attestations.are_wanted else "",
        record=ReleaseRecord.of_checkout(project.workspace, names) if has_record else None,
        signer=delivery.signer,
        form=None
        if delivery.is_release
        else PushForm(wanted.asked.by_digest, wanted.asked.docker_types),
        declined=attestations.declined,
    )


def _share_images(scheduler: Scheduler, built: Mapping[WantedImage, _Done]) -> None:
    from pinwheel.execute.minimal_sharing import share_image

    scheduler.results(
        call(share_image, wanted.project, one.node)
        for wanted, done in built.items()
        for one in done.platforms
    )


def _described(wanted: WantedImage, done: _Done) -> BuiltImage:
    main, *others = done.platforms
    platforms = {one.platform: one.image.identity for one in done.platforms} if others else {}
    digest = done.written.digest if done.written else main.image.identity
    return BuiltImage(wanted.label, digest, wanted.names, platforms)


def _docker_ids(scheduler: Scheduler, built: Mapping[WantedImage, _Done]) -> list[str]:
    from pinwheel.execute.build_metadata import docker_id

    with scheduler.session("Describing the images") as session:
        return [
            docker_id(session, done.platforms[0].image.identity, done.written)
            for done in built.values()
        ]


def _metadata(
    scheduler: Scheduler, built: Mapping[WantedImage, _Done]
) -> dict[str, Mapping[str, object]]:
    from pinwheel.execute.build_metadata import describe

    found: dict[str, Mapping[str, object]] = {}
    with scheduler.session("Describing the images") as session:
        for wanted, done in built.items():
            main, exports = done.platforms[0], wanted.asked.exports
            names = wanted.names or [name for export in exports for name in export.names]
            is_image = done.written or wanted.asked.is_stored
            own = (
                describe(session, main.image.identity, main.platform, names, done.written)
                if is_image
                else {}
            )
            found[wanted.project.name or wanted.node] = own
    return found
