"""`pinwheel run`."""

from __future__ import annotations

import argparse
import os

from pinwheel.cli import build_flags
from pinwheel.errors import InputError
from pinwheel.workspace import loading


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = build_flags.add_command(commands, "run", "build a stage, and open a shell in it")
    parser.add_argument("-c", "--command", metavar="TEXT", help="run this shell command, and exit")
    build_flags.add_run_flags(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.run import check, container

    wanted = build_flags.selected_nodes(args)
    project = loading.only_one(list(wanted), args.file)
    if len(nodes := wanted[project]) != 1:
        cause = f"a container is of one stage, and there are {len(nodes)}."
        raise InputError(cause, f"name one, as in --target {nodes[0]}.")
    if args.command is not None:
        check(args.command)
    with progress.run_of(args, wanted) as run:
        ready = run.call(container, project, nodes[0], args.command or ())
    os.execvpe(ready.argv[0], ready.argv, {**os.environ, **ready.env})
