"""`pinwheel archive`."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from pinwheel.cli import options, planning
from pinwheel.project.options import archive_place


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "write the bases, pins and packages that a build needs, for a machine with no network"
    archive = planning.add_command(commands, "archive", summary)
    archive.add_argument("--to", required=True, metavar="PLACE", help="a folder, or oci://NAME:TAG")
    planning.add_build_flags(archive)
    options.add_run_flags(archive)
    archive.set_defaults(run=_archive)


def _archive(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands import archiving, running
    from pinwheel.execute.calls import call

    started, place, parts = time.monotonic(), archive_place(args.to, Path()), []
    wanted = {
        project: [root.node for root in project.roots(project.selected_flavors)]
        for project in options.projects_of(args)
    }
    with progress.shown(args.progress, args.trace) as shown:
        scheduler = running.start_all(wanted, shown)
        for project, nodes in wanted.items():
            parts.append(scheduler.result(call(archiving.archive, project, nodes, place)))
    progress.print_summary(scheduler.events, started, args.progress, args.trace)
    print(f"Wrote {archiving.total(parts)} to {args.to}")
    return 0
