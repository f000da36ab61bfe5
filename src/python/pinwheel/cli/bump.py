"""`pinwheel bump`."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from pinwheel.cli import setting_flags
from pinwheel.cli.parser import add_list
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import BumpSettings
from pinwheel.workspace import image_dependencies, loading, spec_reader

_OF_LOCKING = ("package_sources", "secrets", "shared_store")


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "move a pin, and print its changes and their impact for a pull request"
    parser = commands.add_parser("bump", help=summary, description=summary)
    parser.add_argument(
        "pin", nargs="?", default="", metavar="PIN", help="its name or folder, or a Dockerfile"
    )
    text = "a Dockerfile or a bake file to report on (default: the declared ones)"
    add_list(parser, "-f --file", "FILE", text)
    setting_flags.add(parser, BumpSettings)
    setting_flags.add(parser, Settings, ["flavors", "indexes", "lock_packages", *_OF_LOCKING])
    parser.set_defaults(run=_bump)


def _bump(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands import bump, impact

    bump.check(own := setting_flags.alone(args, BumpSettings))
    root = spec_reader.find_root(Path(args.pin).parent if os.path.exists(args.pin) else Path())
    is_dockerfile = os.path.isfile(args.pin) and not args.pin.endswith(".toml")
    projects = loading.load_repository(root, args.file or ([args.pin] if is_dockerfile else []), {})
    given = setting_flags.settings_at(root, args)
    settings = replace(given, shared_store="", scratch_store="", builders={})
    pins = bump.find_pins(root, settings, args.pin, own.arg, own.repo)
    with progress.run_at(root, settings, "quiet") as run:
        if own.check:
            behind = run.job("", bump.behind, pins, projects, own)
            sys.stdout.writelines(f"{line}\n" for line in behind)
            return int(bool(behind))
        moves = run.job("", bump.bump, bump.only(pins), projects, own)
    parts, locked = [moves.markdown()], None
    if bump.reaches_a_lock(moves, projects, given):
        with progress.run_at(root, given, "auto", locked_flavors=frozenset()) as run:
            locked = run.call(bump.lock_reached, moves, projects)
        parts.append(bump.markdown_of(locked))
    for old in projects:
        new = image_dependencies.changed(old, partial(bump.after, moves))
        report = impact.report(impact.Sides(impact.Side.of([old]), impact.Side.of([new])))
        subject = f" on {old.name or old.plan.dockerfile}" if len(projects) > 1 else ""
        parts.append(f"### Impact{subject}\n\n{impact.FORMATS['markdown'](report)}")
    sys.stdout.write("\n".join(parts))
    moves.write(root)
    if locked:
        locked.write(root)
    return 0
