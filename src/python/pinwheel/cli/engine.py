"""`pinwheel engine`: manage the private engine."""

from __future__ import annotations

import argparse

from pinwheel import disk


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("engine", help="manage the private Docker engine")
    parser.add_argument(
        "action",
        choices=("status", "start", "stop", "remove", "env"),
        help="`remove` deletes its images too; `env` prints shell settings that point docker at it",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from pinwheel.commands.engine import manage

    print(manage(args.action, disk.default_cache()))
    return 0
