"""`pinwheel run`."""

from __future__ import annotations

import argparse
import os
import time

from pinwheel.cli import options, planning


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = planning.add_command(commands, "run", "build a stage, and open a shell in it")
    parser.add_argument("-c", "--command", metavar="TEXT", help="run this shell command, and exit")
    planning.add_build_flags(parser)
    options.add_run_flags(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.run import prepare

    started, project = time.monotonic(), options.project_of(args)
    with progress.shown(args.progress, args.trace) as shown:
        ready = prepare(project, args.command, shown)
    progress.print_summary(ready.events, started, args.progress, args.trace)
    os.execvpe(ready.argv[0], ready.argv, ready.env)
