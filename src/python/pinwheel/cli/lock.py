"""`pinwheel lock`."""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import replace

from pinwheel.cli import build_flags, setting_flags
from pinwheel.cli.parser import add_format
from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.workspace import loading, spec_reader
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.spec_reader import BuildArguments


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "fix each pin and base, and each file that apt, pip, uv and conda fetch"
    parser = build_flags.add_command(commands, "lock", summary)
    setting_flags.add(parser, Settings, ["lock_packages", "update"])
    build_flags.add_run_flags(parser)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_lock)


def _all_of(given: BuildArguments) -> list[BuildArguments]:
    if is_bake_file(given.dockerfile):
        return [given]
    if given.targets or given.name:
        cause = "a lock is for all stages and targets of its Dockerfile."
        raise InputError(cause, "leave out --target and --stages.")
    if declared := spec_reader.declarations(given):
        return [replace(given, name=one.name) for one in declared]
    stages = () if given.flavor_files else spec_reader.stage_labels(given.dockerfile)
    return [replace(given, targets=stages)]


def _lock(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.lock import lock

    given = build_flags.given_by(args)
    if "arch" in given.settings:
        raise InputError("a lock is for all architectures of a flavor.", "leave out --arch.")
    projects = [project for one in _all_of(given) for project in loading.load_all(one)]
    build_flags.check_projects(given, projects)
    first, whole = projects[0], {one.plan.dockerfile for one in projects if not one.name}
    setting_flags.check_store(first.settings, args)
    flavors = frozenset(name for project in projects for name in project.selected_flavors)
    with progress.run_at(
        first.workspace, first.settings, args.progress, projects, locked_flavors=flavors
    ) as run:
        locked = run.call(lock, projects, whole)
    locked.write(first.workspace)
    paths = [os.path.relpath(first.workspace / file) for file in sorted(locked.files)]
    if args.format == "json":
        print(json.dumps({"written": paths, **locked.changes}))
    else:
        if locked.report:
            print(locked.report)
        print("\n".join(f"Wrote {path}" for path in paths) or "Everything was locked already.")
    return 0
