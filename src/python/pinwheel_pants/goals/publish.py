"""`publish`: every check runs first, in rules; then one process for each image and each index."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from pants.core.goals.publish import (
    PublishFieldSet,
    PublishPackages,
    PublishProcesses,
    PublishRequest,
)
from pants.core.util_rules.distdir import DistDir
from pants.engine.fs import EMPTY_DIGEST, FileContent
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllTargets, Target
from pants.engine.unions import UnionRule

from pinwheel.builds.releases import finish
from pinwheel.builds.summary import Event
from pinwheel.errors import BuildError, InputError
from pinwheel.project import preflight
from pinwheel.project.stamp import Stamp
from pinwheel.publishing import wheels
from pinwheel.publishing.images import publish_image
from pinwheel.publishing.indexes import IndexRelease, publish_platforms
from pinwheel.publishing.jobs import publish_index
from pinwheel.publishing.releases import Claims, release_of
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.goals.package import image_file_path
from pinwheel_pants.requests import Run, TestJob, WheelJob
from pinwheel_pants.subsystems import Pinwheel, Publishing
from pinwheel_pants.util_rules import builds, naming, projects, provenance, summary
from pinwheel_pants.util_rules.jobs import job_aloud

_GITHUB = ("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_API_URL")
_GIT = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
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


def _claim(run: Run, target: Target, image: Hashable, names: Sequence[str]) -> None:
    """Pants runs every target's rule before any push, so a clash stops the whole release."""
    if run.settings.run not in _CLAIMS:
        _CLAIMS.clear()
    claims = _CLAIMS.setdefault(run.settings.run, Claims())
    claims.add(target.address.spec, image, names, "give each its own tags. Nothing was published.")


async def _unlocked(target: Target, options: Publishing) -> str:
    """Refuses unlocked inputs, or in a dry run gives the words that mark them."""
    stage = await projects.stage_of(target)
    project, nodes = await projects.project_of(stage), [stage.generated_name or ""]
    project.check_release(nodes)
    names = ", ".join(preflight.unlocked(project.closure(nodes)))
    if names and not (options.dry_run or options.despite_unlocked):
        fix = "run `pants generate-lockfiles`, or give --pinwheel-publish-despite-unlocked."
        raise InputError(f"{target.address} has unlocked inputs: {names}.", fix)
    return f"; unlocked: {names}" if names else ""


async def _require_tests(
    run: Run, image: Target, identity: str, everything: Sequence[Target], options: Publishing
) -> None:
    stage = await projects.stage_of(image)
    project = await projects.project_of(stage)
    parts = map(project.address_of, project.platforms_of(stage.generated_name or "").values())
    stages = {stage, *parts}
    tests = [target for target in everything if isinstance(target, types.ImageTest)]
    under = {test: await projects.stage_under(test) for test in tests}
    own = [test for test in tests if under[test] in stages]
    done = await bridge.test(TestJob(run, test) for test in own)
    if any(tested.image != identity for test, tested in zip(own, done) if under[test] == stage):
        raise BuildError(f"{image.address} was rebuilt while it was tested.", "run again.")
    failed = ", ".join(t.address.spec for t, tested in zip(own, done) if tested.result.exit_code)
    if failed and not options.despite_tests:
        fix = "see why with `pants test`, or give --pinwheel-publish-despite-tests."
        raise BuildError(f"nothing was published, since tests failed: {failed}.", fix)
    if failed or not own:
        why = f"although tests failed: {failed}" if failed else "with no test"
        summary.report(run, Event("warning", f"{image.address} goes out {why}."))


@rule
async def publish_release_image(
    request: PublishImage,
    run: Run,
    ours: Pinwheel,
    options: Publishing,
    everything: AllTargets,
    dist: DistDir,
) -> PublishProcesses:
    target = (await bridge.targets([request.field_set.address]))[0]
    if await builds.left_out(run, target.address, target):
        return PublishProcesses()
    names = await naming.image_names(
        target, ours, naming.UNKNOWN_VERSION if options.dry_run else ""
    )
    if not await naming.is_published(target, ours):
        return PublishProcesses([PublishPackages(names, description="(it has no `registries`)")])
    stamp = await naming.stamp_of(target, ours, run) if not options.dry_run else Stamp()
    _claim(run, target, (await projects.stage_of(target), repr(stamp)), names)
    unlocked = await _unlocked(target, options)
    if options.dry_run:
        return PublishProcesses([PublishPackages(names, description=f"(dry run{unlocked})")])

    image, found = await builds.build_image(run, target)
    await _require_tests(run, target, image.identity, everything, options)
    project, node = await builds.ready_node(run, target)
    images = await builds.drive(run, project, finish(project, node, stamp, (), False))
    file = run.settings.workspace / dist.relpath / image_file_path(target)
    how = (stamp, names, options.move_tags, naming.repository_of(target), file)
    release = await builds.drive(run, project, release_of(project, images, *how))
    job = publish_platforms if isinstance(release, IndexRelease) else publish_image
    process = await job_aloud(run, found, EMPTY_DIGEST, {}, job, release)
    return PublishProcesses([PublishPackages(names, process)])


@rule
async def publish_wheel_index(
    request: PublishIndex, run: Run, options: Publishing
) -> PublishProcesses:
    index = (await bridge.targets([request.field_set.address]))[0]
    values = {field.alias: index[field].value or "" for field in types.DESTINATION_FIELDS}
    destination = wheels.Destination(**values)
    try:
        place = wheels.describe(destination)
    except InputError as error:
        raise projects.bad_field(index, error.cause, error.fix) from None
    listed = await projects.wheels_of(index)
    targets = [one for one in listed if not await builds.left_out(run, one.address, one)]
    unlocked = [await _unlocked(target, options) for target in targets]
    if options.dry_run or not targets:
        return PublishProcesses(
            PublishPackages(
                (f"{target.address.target_name}+{target[types.LocalVersionField].value} wheel",),
                description=f"(dry run; to {place}{marks})",
            )
            for target, marks in zip(targets, unlocked)
        )

    built = await bridge.wheels(WheelJob(run, target) for target in targets)
    files, beside = [], {}
    for target, wheel in zip(targets, built):
        name, digest = wheel.result.file, f"sha256:{wheel.result.identity}"
        documents = await provenance.documents(run, target, "wheel", name, digest)
        files += [FileContent(name + document.suffix, document.data) for document in documents]
        beside[name] = [name + document.suffix for document in documents]
    inputs = [await bridge.create_digest(files), *(wheel.digest for wheel in built)]
    env = await bridge.environment((*_GITHUB, *_GIT))
    merged = await bridge.merge_digests(inputs)
    process = await job_aloud(run, None, merged, env, publish_index, destination, beside)
    return PublishProcesses([PublishPackages(tuple(beside), process, place)])


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageFieldSet.rules(), *IndexFieldSet.rules()]
