"""`pinwheel engine`: manage the private engine."""

from __future__ import annotations

import argparse
import os
import shlex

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
    from pinwheel.engine import discovery
    from pinwheel.engine.private import PrivateEngine

    cache = disk.default_cache()
    private = PrivateEngine(cache)
    if args.action in ("start", "env"):
        discovery.connect("private", cache)
    elif args.action == "stop":
        private.stop()
    elif args.action == "remove":
        private.remove()
    if args.action == "env":
        folder = str(private.command_folder())
        print(f"export DOCKER_HOST={shlex.quote(private.host)}")
        print(f'export PATH={shlex.quote(folder)}{os.pathsep}"$PATH"')
        return 0
    state = "stopped" if private.home.exists() else "not installed"
    state = f"running at {private.host}" if private.is_running() else state
    print(f"The private engine is {state}.")
    return 0
