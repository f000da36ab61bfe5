"""`publish`: check each login, build and test everything, check each tag and wheel, then push.

A `Publication` goes through `check_access`, `prepare`, `check` and `push`. `publish` takes all of a
run through them in turn, and so does Pants' own goal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, TypeVar, Union

from pinwheel.commands.test import test
from pinwheel.errors import BuildError, InputError, PinwheelError
from pinwheel.execute import host_choice, image_file, stage_wheels
from pinwheel.execute.actions import stage_result
from pinwheel.execute.calls import call, job
from pinwheel.execute.finished_images import finish
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.oci.names import parse
from pinwheel.oci.repository import Repository
from pinwheel.release import gates, image_release, wheel_upload
from pinwheel.release.cosign import Signer
from pinwheel.release.image_push import ImageRelease, check_places
from pinwheel.release.index_push import IndexRelease
from pinwheel.release.provenance.describe import documents_of
from pinwheel.release.provenance.release_record import ReleaseRecord, TestRun
from pinwheel.release.wheel_release import WheelRelease, check_wheels, push_wheels
from pinwheel.settings.build import place_from
from pinwheel.settings.declarations import spelling
from pinwheel.settings.verbs import PublishSettings
from pinwheel.workspace import preflight
from pinwheel.workspace.image_names import names_below
from pinwheel.workspace.name_claims import Claims
from pinwheel.workspace.targets import (
    UNKNOWN_VERSION,
    ImageTarget,
    IndexTarget,
    Target,
    Targets,
    TestTarget,
)

_T = TypeVar("_T")

Release = Union[ImageRelease, IndexRelease, WheelRelease]


@dataclass(frozen=True)
class Access:
    """What a publication must be able to reach."""

    names: Sequence[str] = ()
    tested_archs: Sequence[str] = ()
    destination: wheel_upload.Destination | None = None


@dataclass(frozen=True, eq=False)
class Publication:
    """An image or an index, as far as it is known before anything is built."""

    target: ImageTarget | IndexTarget
    names: tuple[str, ...]
    skipped: str = ""  # Why it is not published, as in "dry run".
    tests: Sequence[TestTarget] = ()

    @property
    def on_nodes(self) -> Sequence[Target]:
        own = [self.target] if isinstance(self.target, ImageTarget) else self.target.wheels
        return [*own, *self.tests]

    @property
    def access(self) -> Access:
        if isinstance(self.target, IndexTarget):
            return Access(destination=wheel_upload.Destination(**self.target.destination))
        return Access(self.names, tested_archs=sorted({test.arch for test in self.tests}))

    @property
    def place(self) -> str:
        """Where an index's wheels go."""
        if isinstance(self.target, ImageTarget):
            return ""
        try:
            return wheel_upload.describe(wheel_upload.Destination(**self.target.destination))
        except InputError as error:
            cause = f"{self.target.address}: {error.cause}"
            raise InputError(cause, error.fix, self.target.origin) from None


@dataclass(frozen=True)
class Published:
    """What became of a publication."""

    publication: Publication
    names: Sequence[str]
    digest: str = ""  # Of an image.
    error: PinwheelError | None = None


def plan_all(targets: Targets, settings: PublishSettings) -> list[Publication]:
    claims = Claims()
    images = (plan_image(one, targets.tests_of(one), settings, claims) for one in targets.images)
    return [*images, *(one for index in targets.indexes for one in plan_index(index, settings))]


def plan_image(
    image: ImageTarget, tests: Sequence[TestTarget], settings: PublishSettings, claims: Claims
) -> Publication:
    """Decides how an image is published.

    `claims` holds the names of the run's other images, so that a clash stops them all.
    """
    names = image.names(UNKNOWN_VERSION if settings.dry_run else "")
    if not image.is_published:
        return Publication(image, names, "it has no `registries`")
    if not (chosen := names_below(names, settings.only)):
        return Publication(image, names, "not among `only`")
    content = image.project.name, image.node, repr(image.stamp(None, UNKNOWN_VERSION))
    claims.add(image.address, content, chosen, "give each its own tags. Nothing was published.")
    if settings.dry_run:
        return Publication(image, chosen, f"dry run{_unlocked_note(image)}")
    return Publication(image, chosen, tests=tests)


def plan_index(index: IndexTarget, settings: PublishSettings) -> list[Publication]:
    """Decides how an index's wheels are published. In a dry run, there is one for each wheel."""
    whole = Publication(index, (index.address,))
    place = whole.place
    if not settings.dry_run:
        return [whole] if index.wheels else []
    return [
        Publication(
            index,
            (f"{wheel.address.partition('#')[0].rpartition(':')[2]}+{wheel.local} wheel",),
            f"dry run; to {place}{_unlocked_note(wheel)}",
        )
        for wheel in index.wheels
    ]


def require_locks(publication: Publication, settings: PublishSettings, in_pants: bool) -> None:
    own = publication.target
    for target in [own] if isinstance(own, ImageTarget) else own.wheels:
        if (names := _unlocked(target)) and not settings.despite_unlocked:
            command = "pants generate-lockfiles" if in_pants else "pinwheel lock"
            flag = spelling(PublishSettings, "despite_unlocked", in_pants)
            cause = f"{target.address} has unlocked inputs: {names}."
            raise InputError(cause, f"run `{command}`, or give {flag}.")


def publish(
    scheduler: Scheduler,
    publications: Sequence[Publication],
    settings: PublishSettings,
    say: Callable[[str], None],
) -> list[Published]:
    """A failure before the pushes stops them all, unless the settings say to keep going."""
    errors: dict[Publication, PinwheelError] = {}

    def results(actions: dict[Publication, Action[_T]]) -> dict[Publication, _T]:
        if not settings.keep_going:
            return dict(zip(actions, scheduler.results(actions.values())))
        started = {one: scheduler.start(action) for one, action in actions.items()}
        for one, future in started.items():
            if isinstance(error := future.exception(), PinwheelError):
                errors[one] = error
        return {one: future.result() for one, future in started.items() if one not in errors}

    allowed = results({one: job("", check_access, one.access, settings) for one in publications})
    releases = results({one: call(prepare, one, settings) for one in allowed})
    checked = results({one: job("", check, release) for one, release in releases.items()})
    digests = results(
        {one: job(f"Publishing {one.target.address}", push, releases[one], say) for one in checked}
    )
    return [
        Published(
            one,
            releases[one].names if one in releases else one.names,
            digests.get(one, ""),
            errors.get(one),
        )
        for one in publications
    ]


def check_access(session: Session, access: Access, settings: PublishSettings) -> None:
    """Finds all that can be known to stop it before anything is built, and changes nothing."""
    places = [Repository(parse(name), session.access, writes=True) for name in access.names]
    # A name that is there may need no write, and to publish again needs no more than to read.
    new = (place for place in places if not place.digest(place.name.reference))
    check_places(new, signer_of(settings, session.settings) if places else None)
    for arch in access.tested_archs:
        if host_choice.urls_for(session.settings, arch):
            next(host_choice.answering(session, arch))
    if access.destination:
        with session.store.scratch() as scratch:
            wheel_upload.check_access(access.destination, session.settings.workspace, scratch)


def prepare(
    scheduler: Scheduler,
    publication: Publication,
    settings: PublishSettings,
    descriptor: Path | None = None,
) -> Release:
    """Builds and tests it, and writes its documents. `descriptor` is its `.image.json`."""
    require_locks(publication, settings, scheduler.settings.in_pants)
    target, root = publication.target, scheduler.settings.workspace
    if isinstance(target, IndexTarget):
        return _wheel_release(scheduler, target)
    stamp, runs = target.stamp(root), _passed_tests(scheduler, target, publication.tests, settings)
    images = finish(scheduler, target.project, target.node, stamp, (), load=False)
    return image_release.release_of(
        scheduler,
        target.project,
        images,
        stamp=stamp,
        names=publication.names,
        move_tags=settings.move_tags,
        subject=target.repository,
        image_file=descriptor,
        record=ReleaseRecord.of_checkout(root, publication.names, runs),
        signer=signer_of(settings, scheduler.settings),
    )


def check(session: Session, release: Release) -> None:
    """Finds all that can be known to stop its push, and changes nothing."""
    if isinstance(release, WheelRelease):
        check_wheels(session, release)
    else:
        image_release.check_release(session, release)


def push(session: Session, release: Release, say: Callable[[str], None]) -> str:
    """Gives the digest of an image. It can be run again after a failure."""
    if isinstance(release, WheelRelease):
        push_wheels(session, release, say)
        return ""
    digest = image_release.push_release(session, release, say).digest
    if not release.image_file:
        return digest
    if isinstance(release, IndexRelease):
        image_file.add_index(release.image_file, digest)
    else:
        image_file.correct_digest(release.image_file, release.image_id, digest)
    return digest


def fail(_: Session, error: PinwheelError) -> None:
    """Stands in Pants for what was left out of a release, so that the run says so and fails."""
    raise error


def signer_of(settings: PublishSettings, run: RunSettings) -> Signer | None:
    key = place_from(settings.sign_key, run.workspace)
    return Signer(key, settings.transparency_log) if key or settings.sign else None


def _unlocked(target: Target) -> str:
    """Lists a target's inputs that are not locked, and refuses those that no release may have."""
    target.project.check_release([target.node])
    return ", ".join(preflight.unlocked(target.project.closure([target.node])))


def _unlocked_note(target: Target) -> str:
    names = _unlocked(target)
    return f"; unlocked: {names}" if names else ""


def _wheel_release(scheduler: Scheduler, index: IndexTarget) -> WheelRelease:
    wheels = []
    built = scheduler.results(call(stage_wheels.wheel_of, target) for target in index.wheels)
    for target, wheel in zip(index.wheels, built):
        name, digest = wheel.result.file, f"sha256:{wheel.result.identity}"
        documents = documents_of(scheduler, target.project, target.node, "wheel", name, digest)
        wheels.append((wheel, documents))
    return WheelRelease(wheel_upload.Destination(**index.destination), wheels)


def _passed_tests(
    scheduler: Scheduler, image: ImageTarget, tests: Sequence[TestTarget], settings: PublishSettings
) -> list[TestRun]:
    """Runs the image's tests, and refuses it unless they let it through."""
    project = image.project
    platforms = project.plan.nodes[image.node].platforms
    # A test of one platform's stage says nothing of the others.
    platform_of = {node: platform for platform, node in platforms.items()}
    runs = []
    for own, results in zip(tests, scheduler.results(call(test, [one]) for one in tests)):
        for result in results:
            node = platforms.get(result.platform, own.node)
            if result.digest != stage_result(scheduler, project, node).identity:
                raise BuildError(f"{image.address} was rebuilt while it was tested.", "run again.")
            run = TestRun.of(own.address, result.status, result.report, result.gpus)
            runs.append(replace(run, platform=platform_of.get(node, "")))
    for platform in platforms or [""]:
        subject = f"{image.address} for {platform}" if platform else image.address
        declared = [one.address for one in tests if platform_of.get(one.node, platform) == platform]
        its_runs = [run for run in runs if run.platform == platform]
        if not declared:
            scheduler.events.append(Event("warning", f"{subject} goes out with no test."))
        in_pants = scheduler.settings.in_pants
        for objection in gates.objections(declared, its_runs, platform, settings, in_pants):
            if not objection.is_waived:
                what = f"nothing of {image.address}" if settings.keep_going else "nothing"
                raise BuildError(f"{what} was published, since {objection.cause}.", objection.fix)
            warning = f"{subject} goes out although {objection.cause}."
            scheduler.events.append(Event("warning", warning))
    return runs
