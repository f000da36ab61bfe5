"""`publish`: every check runs first, in rules; then one process for each image and each index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pants.core.goals.publish import (
    PublishFieldSet,
    PublishPackages,
    PublishProcesses,
    PublishRequest,
)
from pants.core.util_rules.distdir import DistDir
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllTargets, Target
from pants.engine.unions import UnionRule

from pinwheel.commands import publish
from pinwheel.commands.publish import Publication
from pinwheel.errors import PinwheelError
from pinwheel.execute.calls import call, job
from pinwheel.settings.verbs import PublishSettings
from pinwheel.workspace.name_claims import Claims
from pinwheel.workspace.targets import ImageTarget
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.goals.package import image_file_path
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Publishing, values_of
from pinwheel_pants.util_rules import buildable_targets, handover, library_targets, projects
from pinwheel_pants.util_rules.jobs import aloud, in_sandbox

# Only the processes that publish get these.
_GITHUB = ("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_API_URL")
_GIT = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
_COSIGN = (
    "COSIGN_PASSWORD",
    "SIGSTORE_ID_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_URL",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
)
_CLAIMS: dict[str, Claims] = {}  # By run.


class PublishImage(PublishRequest["ImageFieldSet"]):
    pass


class PublishIndex(PublishRequest["IndexFieldSet"]):
    pass


@dataclass(frozen=True)
class ImageFieldSet(PublishFieldSet[PublishImage]):
    publish_request_type = PublishImage
    required_fields = (types.StageAddressField, types.ImageTagsField)


@dataclass(frozen=True)
class IndexFieldSet(PublishFieldSet[PublishIndex]):
    publish_request_type = PublishIndex
    required_fields = (types.WheelAddressesField,)


def _claims(run: Run) -> Claims:
    """The names that this run's images have claimed.

    Pants runs every target's rule before any push, so a clash stops the whole release.
    """
    if run.settings.run not in _CLAIMS:
        _CLAIMS.clear()
    return _CLAIMS.setdefault(run.settings.run, Claims())


def _skipped(publications: Iterable[Publication]) -> PublishProcesses:
    return PublishProcesses(
        PublishPackages(one.names, description=f"({one.skipped})") for one in publications
    )


async def _pushing(
    run: Run,
    publication: Publication,
    settings: PublishSettings,
    variables: Sequence[str],
    descriptor: Path | None = None,
) -> PublishPackages:
    env, address = await bridge.environment(variables), publication.target.address
    reaching = job("", publish.check_access, publication.access, settings)
    await in_sandbox(run, f"Checking the logins for {address}", reaching, env=env)
    release = await handover.result(run, call(publish.prepare, publication, settings, descriptor))
    await in_sandbox(run, f"Checking {address}", job("", publish.check, release), env=env)
    process = await aloud(run, job("", publish.push, release, print), env=env)
    return PublishPackages(tuple(release.names), process, publication.place or None)


async def _failing(
    run: Run, publication: Publication, error: PinwheelError, settings: PublishSettings
) -> PublishPackages:
    if not settings.keep_going:
        raise error
    process = await aloud(run, job("", publish.fail, error))
    return PublishPackages(publication.names, process, publication.place or None)


async def _tests_of(image: ImageTarget, everything: Sequence[Target]) -> list[Target]:
    nodes = {image.node, *image.project.platforms_of(image.node).values()}
    found: list[Target] = []
    for test in (target for target in everything if isinstance(target, types.ImageTest)):
        under = await library_targets.on_node(test)
        if under.project.name == image.project.name and under.node in nodes:
            found.append(test)
    return found


@rule
async def publish_release_image(
    request: PublishImage, run: Run, options: Publishing, everything: AllTargets, dist: DistDir
) -> PublishProcesses:
    target = (await bridge.targets([request.field_set.address]))[0]
    if await buildable_targets.left_out(run, target.address, target):
        return PublishProcesses()
    image = await library_targets.image_with_own_names(target)
    settings = values_of(options, PublishSettings)
    planned = publish.plan_image(image, (), settings, _claims(run))
    if planned.skipped:
        return _skipped([planned])
    key = settings.sign_key
    variables = [*_COSIGN, *([key.removeprefix("env://")] if key.startswith("env://") else [])]
    descriptor = run.settings.workspace / dist.relpath / image_file_path(target)
    try:
        publish.require_locks(planned, settings, in_pants=True)
        own = await _tests_of(image, everything)
        tests = [await library_targets.runnable_test(run, test) for test in own]
        ready = replace(planned, target=await buildable_targets.ready(run, image), tests=tests)
        signing = variables if key or settings.sign else ()
        return PublishProcesses([await _pushing(run, ready, settings, signing, descriptor)])
    except PinwheelError as error:
        return PublishProcesses([await _failing(run, planned, error, settings)])


@rule
async def publish_wheel_index(
    request: PublishIndex, run: Run, options: Publishing
) -> PublishProcesses:
    target = (await bridge.targets([request.field_set.address]))[0]
    listed = await projects.wheels_of(target)
    wheels = [
        await library_targets.wheel(wheel)
        for wheel in listed
        if not await buildable_targets.left_out(run, wheel.address, wheel)
    ]
    settings = values_of(options, PublishSettings)
    planned = publish.plan_index(library_targets.index(target, wheels), settings)
    if settings.dry_run or not planned:
        return _skipped(planned)
    try:
        publish.require_locks(planned[0], settings, in_pants=True)
        index = library_targets.index(
            target, [await buildable_targets.ready(run, one) for one in wheels]
        )
        ready = replace(planned[0], target=index)
        return PublishProcesses([await _pushing(run, ready, settings, (*_GITHUB, *_GIT))])
    except PinwheelError as error:
        return PublishProcesses([await _failing(run, planned[0], error, settings)])


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageFieldSet.rules(), *IndexFieldSet.rules()]
