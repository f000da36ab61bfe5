"""`pinwheel archive`."""

from __future__ import annotations

import argparse

from pinwheel.cli import build_flags
from pinwheel.settings.build import place_from


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "write the bases, pins and packages that a build needs, for a machine with no network"
    archive = build_flags.add_command(commands, "archive", summary)
    archive.add_argument("--to", required=True, metavar="PLACE", help="a folder, or oci://NAME:TAG")
    build_flags.add_run_flags(archive)
    archive.set_defaults(run=_archive)


def _archive(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.archive import archive

    wanted = build_flags.selected_nodes(args)
    with progress.run_of(args, wanted) as run:
        written = run.call(archive, wanted, place_from(args.to))
    print(f"Wrote {written} to {args.to}")
    return 0
