"""`publish`: every check runs first, in rules; then one process for each image and each index."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pants.core.goals.publish import (
    PublishFieldSet,
    PublishPackages,
    PublishProcesses,
    PublishRequest,
)
from pants.core.util_rules.distdir import DistDir
from pants.engine.fs import FileContent
from pants.engine.process import InteractiveProcess
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllTargets, Target
from pants.engine.unions import UnionRule

from pinwheel.errors import BuildError, InputError, PinwheelError
from pinwheel.execute.calls import call, job
from pinwheel.execute.releases import finish
from pinwheel.execute.summary import Event
from pinwheel.project import preflight
from pinwheel.project.image_names import names_below
from pinwheel.project.name_claims import Claims
from pinwheel.project.stamp import Stamp
from pinwheel.provenance import verdicts
from pinwheel.provenance.release_record import ReleaseRecord, TestRun
from pinwheel.publishing import wheels
from pinwheel.publishing.images import publish_image
from pinwheel.publishing.indexes import IndexRelease, publish_platforms
from pinwheel.publishing.jobs import check_wheels, fail, publish_index
from pinwheel.publishing.releases import check_release, release_of
from pinwheel.publishing.signing import Signer
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.goals.package import image_file_path
from pinwheel_pants.requests import Run, TestJob, WheelJob
from pinwheel_pants.subsystems import Pinwheel, Publishing
from pinwheel_pants.util_rules import builds, naming, projects, provenance, scheduling, summary
from pinwheel_pants.util_rules.jobs import aloud, in_sandbox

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


@dataclass(frozen=True)
class _Objection:
    """A reason in its tests not to publish an image, and whether the user said to go on."""

    cause: str
    fix: str
    is_waived: bool


def _objections(
    declared: Sequence[str], runs: Sequence[TestRun], platform: str, options: Publishing
) -> Iterator[_Objection]:
    """For one platform of an image. `declared` names the tests that should have run there."""
    despite_tests = "give --pinwheel-publish-despite-tests."
    without_gpu = "give --no-pinwheel-publish-require-gpu to publish it untested."
    if failed := verdicts.still_failing(runs):
        yield _Objection(
            cause=f"tests failed: {', '.join(failed)}",
            fix=f"see why with `pants test`, or {despite_tests}",
            is_waived=options.despite_tests,
        )
    if missing := sorted({*declared} - {ran.name for ran in runs}):
        yield _Objection(
            cause=f"{', '.join(missing)} did not run for {platform}",
            fix="use an engine or a [pinwheel-test].host that can run that platform, set the "
            f"test's `image` to the stage of one platform, or {despite_tests}",
            is_waived=options.despite_tests,
        )
    if skipped := verdicts.never_had_a_gpu(runs):
        yield _Objection(
            cause=f"{', '.join(skipped)} had no GPU, and skipped the cases marked `gpu`",
            fix=f"run where there is one, set [pinwheel-test].host, or {without_gpu}",
            is_waived=not options.require_gpu,
        )
    elif left_out := verdicts.gpu_cases_left_out(runs):
        yield _Objection(
            cause=f"the cases marked `gpu` were all skipped or deselected in {', '.join(left_out)}",
            fix=f"see why with `pants test --output=all`, or {without_gpu}",
            is_waived=not options.require_gpu,
        )
    elif runs and all(ran.all_skipped for ran in runs):
        yield _Objection(
            cause=f"no case ran in {', '.join(declared)}",
            fix=f"see why with `pants test --report`, or {despite_tests}",
            is_waived=options.despite_tests,
        )


async def _require_tests(
    run: Run, image: Target, everything: Sequence[Target], options: Publishing
) -> list[TestRun]:
    identity = (await builds.build_image(run, image)).identity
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
    # A test of one platform's stage says nothing of the others.
    platforms = project.plan.nodes[stage.generated_name or ""].platforms
    of_stage = {project.address_of(node): platform for platform, node in platforms.items()}
    runs = [
        replace(ran, platform=ran.platform or of_stage.get(under[test], ""))
        for test, tested in zip(own, done)
        for ran in tested.runs
    ]
    for platform in platforms or [""]:
        subject = f"{image.address} for {platform}" if platform else str(image.address)
        declared = [t.address.spec for t in own if of_stage.get(under[t], platform) == platform]
        its_runs = [ran for ran in runs if ran.platform in ("", platform)]
        if not declared:
            summary.report(run, Event("warning", f"{subject} goes out with no test."))
        for objection in _objections(declared, its_runs, platform, options):
            if not objection.is_waived:
                what = f"nothing of {image.address}" if options.keep_going else "nothing"
                raise BuildError(f"{what} was published, since {objection.cause}.", objection.fix)
            summary.report(run, Event("warning", f"{subject} goes out although {objection.cause}."))
    return runs


async def _pushing(
    run: Run, target: Target, stamp: Stamp, record: ReleaseRecord, file: Path, options: Publishing
) -> InteractiveProcess:
    project, node = await builds.ready_node(run, target)
    images = await scheduling.result(run, call(finish, project, node, stamp, (), load=False))
    signer, env = None, dict[str, str]()
    if key := options.sign_key:
        key = key if "://" in key else str(run.settings.workspace / os.path.expanduser(key))
    if key or options.sign:
        signer = Signer(key, options.transparency_log)
        own = [key.removeprefix("env://")] if key.startswith("env://") else []
        env.update(await bridge.environment([*_COSIGN, *own]))
    describe = call(
        release_of,
        project,
        images,
        stamp=stamp,
        names=record.names,
        move_tags=options.move_tags,
        subject=naming.repository_of(target),
        image_file=file,
        record=record,
        signer=signer,
    )
    release = await scheduling.result(run, describe)
    await in_sandbox(run, f"Checking {target.address}", job("", check_release, release), env=env)
    if isinstance(release, IndexRelease):
        return await aloud(run, job("", publish_platforms, release), env=env)
    return await aloud(run, job("", publish_image, release), env=env)


async def _failing(run: Run, error: PinwheelError, options: Publishing) -> InteractiveProcess:
    if not options.keep_going:
        raise error
    return await aloud(run, job("", fail, error))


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
    if not (chosen := names_below(names, options.only)):
        return PublishProcesses([PublishPackages(names, description="(not among `only`)")])
    names = chosen
    stamp = await naming.stamp_of(target, ours, run) if not options.dry_run else Stamp()
    _claim(run, target, (await projects.stage_of(target), repr(stamp)), names)
    if options.dry_run:
        description = f"(dry run{await _unlocked(target, options)})"
        return PublishProcesses([PublishPackages(names, description=description)])
    try:
        await _unlocked(target, options)
        tests = await _require_tests(run, target, everything, options)
        record = ReleaseRecord.of_checkout(run.settings.workspace, names, tests)
        file = run.settings.workspace / dist.relpath / image_file_path(target)
        process = await _pushing(run, target, stamp, record, file, options)
    except PinwheelError as error:
        process = await _failing(run, error, options)
    return PublishProcesses([PublishPackages(names, process)])


async def _uploading(
    run: Run, targets: Sequence[Target], destination: wheels.Destination
) -> tuple[tuple[str, ...], InteractiveProcess]:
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
    check = job("", check_wheels, destination, list(beside))
    await in_sandbox(run, "Checking the index", check, merged, env)
    return tuple(beside), await aloud(run, job("", publish_index, destination, beside), merged, env)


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

    try:
        names, process = await _uploading(run, targets, destination)
    except PinwheelError as error:
        names, process = (index.address.spec,), await _failing(run, error, options)
    return PublishProcesses([PublishPackages(names, process, place)])


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageFieldSet.rules(), *IndexFieldSet.rules()]
