"""`pinwheel publish`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pinwheel.cli import build_flags, setting_flags, test
from pinwheel.cli.parser import add_format, add_list
from pinwheel.errors import InputError
from pinwheel.settings.verbs import PublishSettings

if TYPE_CHECKING:
    from pinwheel.workspace.project import Project
    from pinwheel.workspace.targets import Targets


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build and test images and wheels, and push them with their documents"
    parser = build_flags.add_command(commands, "publish", summary)
    parser.epilog = "Without -t, it publishes the images and wheel indexes of BUILD files."
    add_list(parser, "-t --tag", "NAME", "a name, which may hold {flavor}, {arch} and the like")
    text = "a pytest file or a folder of them, beside the tests of BUILD files"
    add_list(parser, "--test", "PATH", text, dest="tests")
    test.add_test_flags(parser, "--test-command")
    setting_flags.add(parser, PublishSettings)
    build_flags.add_run_flags(parser)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_publish)


def _publish(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands import publish, startup
    from pinwheel.workspace.targets import nodes_of

    projects = build_flags.projects_of(args)
    changes = setting_flags.changes(args, PublishSettings)
    settings = startup.settings_of(projects, PublishSettings, changes)
    planned = publish.plan_all(_targets(args, projects), settings)
    wanted, done = [one for one in planned if not one.skipped], list[publish.Published]()
    if not (wanted or (planned and (settings.dry_run or settings.only))):
        fix = "give -t; or in a BUILD file, give a `release_image` its `registries`."
        raise InputError("there is nothing to publish.", fix, args.file)
    for one in () if settings.keep_going else wanted:
        publish.require_locks(one, settings, in_pants=False)
    if wanted:
        nodes = nodes_of(target for one in wanted for target in one.on_nodes)
        say = partial(print, file=sys.stderr if args.format == "json" else sys.stdout, flush=True)
        with progress.run_of(
            args, nodes, is_release=True, caller_handles_failures=settings.keep_going
        ) as run:
            done = run.call(publish.publish, wanted, settings, say)
    skipped = [one for one in planned if one.skipped]
    failed = [one for one in done if one.error]
    if args.format == "json":
        rows = {
            "published": [
                {
                    "address": one.publication.target.address,
                    "names": one.names,
                    "digest": one.digest,
                }
                for one in done
                if not one.error
            ],
            "skipped": [
                {"address": one.target.address, "names": one.names, "reason": one.skipped}
                for one in skipped
            ],
            "failed": [one.publication.target.address for one in failed],
        }
        print(json.dumps(rows, indent=2))
    else:
        sys.stdout.writelines(
            f"skipped {n} ({one.skipped})\n" for one in skipped for n in one.names
        )
    for failure in failed:
        print(f"{failure.publication.target.address} failed: {failure.error}", file=sys.stderr)
    return int(bool(failed))


def _targets(args: argparse.Namespace, projects: Sequence[Project]) -> Targets:
    """What to publish.

    With -t, the selected stages under those names. BUILD files always add their tests.
    """
    from pinwheel.workspace import declared_targets, selection

    given, declared = test.given_tests(args), declared_targets.read(projects).targets
    chosen = replace(declared, images=(), indexes=()) if args.tag else selection.selected(declared)
    images, named = [*chosen.images], {image.project for image in chosen.images}
    for project in projects:
        if args.tag or (project.spec.bake and project.spec.bake.tags and project not in named):
            images += selection.images_of(project, selection.image_roots(project), args.tag)
    tests = [*given.applied_to(declared.tests), *given.in_images(images)]
    return replace(chosen, images=images, tests=tests)
