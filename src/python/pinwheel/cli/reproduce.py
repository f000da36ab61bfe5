"""`pinwheel reproduce`."""

from __future__ import annotations

import argparse

from pinwheel.cli import build_flags


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build a stage again from the same inputs, and name the files that differ"
    parser = build_flags.add_command(commands, "reproduce", summary)
    build_flags.add_run_flags(parser)
    parser.set_defaults(run=_reproduce)


def _reproduce(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.reproduce import reproduce

    wanted = build_flags.selected_nodes(args)
    with progress.run_of(args, wanted) as run:
        verdicts = run.call(reproduce, wanted)
    for verdict in verdicts:
        print(verdict)
    return int(any(verdict.differences for verdict in verdicts))
