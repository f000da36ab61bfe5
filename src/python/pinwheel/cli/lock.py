"""`pinwheel lock` and `pinwheel bump`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from pinwheel.cli import options, planning
from pinwheel.cli.flags import add_format, add_list
from pinwheel.errors import InputError
from pinwheel.project import families, loading
from pinwheel.project.bake_files import is_bake_file
from pinwheel.project.loading import Given
from pinwheel.project.options import read_options


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "fix each pin and base, and each file that apt, pip, uv and conda fetch"
    lock = planning.add_command(commands, "lock", summary)
    lock.add_argument("--no-packages", action="store_true", help="build nothing, and list none")
    add_list(lock, "--update", "NAME", "a package, a stage or a base to move to its newest; or all")
    planning.add_build_flags(lock)
    options.add_run_flags(lock)
    add_format(lock, "text", "json")
    lock.set_defaults(run=_lock)

    summary = "move a pin, and print its changes and their impact for a pull request"
    bump = commands.add_parser("bump", help=summary, description=summary)
    bump.add_argument(
        "pin", nargs="?", default="", metavar="PIN", help="its name or folder, or a Dockerfile"
    )
    action = bump.add_mutually_exclusive_group(required=True)
    action.add_argument(
        "--to", metavar="REF", help="a tag, a branch, a commit, a version or latest"
    )
    action.add_argument("--check", action="store_true", help="only list the pins that are behind")
    bump.add_argument(
        "--arg", default="", metavar="NAME", help="the Dockerfile's ARG that is the pin"
    )
    bump.add_argument("--repo", default="", metavar="URL", help="that ARG's repository")
    bump.add_argument("--arch", default="", help="act on this architecture's own pin")
    add_list(
        bump,
        "-f --file",
        "FILE",
        "a Dockerfile or a bake file to report on (default: the declared ones)",
    )
    options.add_source_flags(bump)
    bump.set_defaults(run=_bump)


def _all_of(given: Given) -> list[Given]:
    if is_bake_file(given.dockerfile):
        return [given]
    if given.targets or given.name:
        cause = "a lock is for all stages and targets of its Dockerfile."
        raise InputError(cause, "leave out --target and --stages.")
    if declared := loading.declarations(given):
        return [replace(given, name=one.name) for one in declared]
    stages = () if given.flavor_files else loading.stage_labels(given.dockerfile)
    return [replace(given, targets=stages)]


def _lock(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.lock import lock_and_compare
    from pinwheel.commands.package_locking import report

    if args.arch:
        raise InputError("a lock is for all architectures of a flavor.", "leave out --arch.")
    started, given = time.monotonic(), planning.given_by(args)
    loaded = (project for one in _all_of(given) for project in families.load_all(one))
    projects = [options.with_run_flags(project, args) for project in loaded]
    update = [word.strip() for text in args.update for word in text.split(",")]
    projects = [replace(one, options=replace(one.options, update=update)) for one in projects]
    planning.check_build_args(given, *projects)
    with progress.shown(args.progress, args.trace) as shown:
        files, events, changes = lock_and_compare(projects, not args.no_packages, shown)
    progress.print_summary(events, started, args.progress, args.trace)
    paths = [os.path.relpath(projects[0].workspace / file) for file in files]
    if args.format == "json":
        print(json.dumps({"written": paths, **changes}))
    else:
        print(report(changes), end="\n" * bool(changes["moved"]))
        print("\n".join(f"Wrote {path}" for path in paths) or "Everything was locked already.")
    return 0


def _bump(args: argparse.Namespace) -> int:
    from pinwheel.commands import bump

    root = loading.find_root(Path(args.pin).parent if os.path.exists(args.pin) else Path())
    is_dockerfile = os.path.isfile(args.pin) and not args.pin.endswith(".toml")
    projects = bump.projects_in(root, args.file or ([args.pin] if is_dockerfile else []))
    checkout = bump.Checkout(root, options.with_source_flags(read_options(root), args), projects)
    pins = bump.find_pins(checkout, args.pin, args.arg, args.repo)
    if args.check:
        behind = bump.behind(checkout, pins, args.arch)
        sys.stdout.writelines(f"{standing}\n" for standing in behind)
        return int(bool(behind))
    if len(pins) != 1:
        cause = f"this takes one pin, and there are {', '.join(p.name for p in pins) or 'none'}."
        raise InputError(cause, "name one, or a Dockerfile and its --arg.")
    moves, report = bump.prepare(checkout, pins[0], args.to, args.arch)
    sys.stdout.write(report)
    moves.write(root)
    return 0
