"""`test --image`: tests of an image that is in a registry, and their results beside it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pinwheel.commands.test import GivenTests, TestResult
from pinwheel.engine import transfers
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, InputError, RegistryError
from pinwheel.execute import image_tests
from pinwheel.execute.calls import call
from pinwheel.execute.image_test_runs import TestedImage, result_of
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.oci.repository import Repository
from pinwheel.release.provenance import attachments
from pinwheel.release.provenance.published import Published
from pinwheel.release.provenance.release_record import TestRun
from pinwheel.workspace import declared_targets
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import TestSpec


def test_published(
    scheduler: Scheduler, name: str, given: GivenTests, projects: Sequence[Project], attach: bool
) -> list[TestResult]:
    """Runs the given tests, or else those that the projects declare for the image's stage."""
    with scheduler.session(f"Reading {name}") as session:
        whole = Published.named(name, session.access)
        images = whole.platforms
        described = {
            platform: _tests_of(session, one, given, projects) for platform, one in images.items()
        }
        arch = next(iter(described.values()))[1]
        tested = [""] if "" in images else image_tests.runnable(session, arch, list(images))
        if attach:
            _require_records([images[platform] for platform in tested])
    scheduler.events += image_tests.untested(name, images, tested)
    actions = {}
    for platform in tested:
        flavor, arch, tests = described[platform]
        image, label = images[platform], f"{name} {platform}".rstrip()
        subject = TestedImage(image.digest, label, flavor, arch, platform, partial(_pull, image))
        actions[platform] = [call(result_of, *pair, subject) for pair in tests.items()]
    found = []
    for platform, own in actions.items():
        results = list(filter(None, scheduler.results(own)))
        if attach:
            _attach(images[platform], results)
        found += results
    scheduler.events += [Event("no GPU", f"{r.test} {r.node}", r.skipped_for_gpu) for r in found]
    return found


def _tests_of(
    session: Session, image: Published, given: GivenTests, projects: Sequence[Project]
) -> tuple[str, str, Mapping[str, TestSpec]]:
    """An image's flavor and architecture, and its tests by their names."""
    built_from = _built_from(image)
    dockerfile, node = (built_from.get(f"pinwheel:{name}", "") for name in ("dockerfile", "stage"))
    own = [p for p in projects if p.plan.dockerfile == dockerfile and node in p.plan.nodes]
    if given.paths or given.commands:
        words = node.split("/")[1:]
        flavors = {flavor.name for project in own for flavor in project.spec.flavors}
        flavor = next((word for word in words if word in flavors), "")
        arch = session.settings.arch or next((w for w in words if re.match(r"gfx\d", w)), "")
        return flavor, arch, given.specs(session.settings.workspace)
    declared = declared_targets.read(own).targets.tests
    tests = [
        one for one in declared if node in (one.node, *one.project.platforms_of(one.node).values())
    ]
    if not tests:
        stage = f"{node} of {dockerfile}" if node else "its stage, which no document names"
        cause = f"{image.place} has no test: no BUILD file here declares one for {stage}."
        raise InputError(
            cause, "run it in the image's checkout, or name a pytest file or a command."
        )
    return tests[0].flavor, tests[0].arch, {one.address: one for one in given.applied_to(tests)}


def _built_from(image: Published) -> dict[str, str]:
    """What its bill of materials says of it. Empty for an image that another tool has built."""
    try:
        bill = image.bill(next(iter(image.records), None))
    except RegistryError:
        raise
    except BuildError:
        return {}
    with suppress(ValueError, LookupError, TypeError):
        listed = json.loads(bill)["metadata"]["component"]["properties"]
        return {str(one["name"]): str(one["value"]) for one in listed}
    return {}


def _pull(image: Published, session: Session, engine: Engine) -> str:
    transfers.pull(engine, image.place, image.platform, session.access)
    return engine.keep(image.place).id


def _require_records(images: Sequence[Published]) -> None:
    """Finds what would stop the results from being attached, before any test has run."""
    for image in (image for image in images if not image.records):
        cause = f"{image.place} has no release record to add the results to."
        raise InputError(cause, "publish it with Pinwheel, or leave out --attach.")
    _writable(images[0]).check_writable()


def _writable(image: Published) -> Repository:
    return Repository(image.repository.name, image.repository.access, writes=True)


def _attach(image: Published, results: Sequence[TestResult]) -> None:
    """Adds a record that is like that of its publish, with these runs. Failures go there too."""
    runs = (
        replace(TestRun.of(one.test, one.status, one.report, one.gpus), platform=one.platform)
        for one in results
    )
    record = replace(image.records[0], tests=sorted(runs, key=repr))
    attachments.attach(_writable(image), image.manifest, [record.as_document(image.digest)])
