"""Parses the command line, and turns an error into one message and an exit status."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import pinwheel
from pinwheel.cli import (
    archive,
    build,
    doctor,
    engine,
    graph,
    index,
    lint,
    lock,
    pins,
    promotion,
    published,
    run,
    signing,
    test,
    wheel,
)
from pinwheel.cli.flags import Parser
from pinwheel.cli.streams import forgiving_streams
from pinwheel.errors import PinwheelError


def parser() -> argparse.ArgumentParser:
    root = Parser(
        prog="pinwheel",
        description="Build and test a Dockerfile stage by stage, and say what a change rebuilds.",
        epilog="Exit status: 0 done, 1 a build or check failed, 2 bad input.",
    )
    root.add_argument("--version", action="version", version=f"pinwheel {pinwheel.__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for module in (
        build,
        test,
        run,
        graph,
        lock,
        archive,
        lint,
        wheel,
        index,
        pins,
        published,
        promotion,
        signing,
        engine,
        doctor,
    ):
        module.register(commands)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    with forgiving_streams() as stdout:
        status = _run(_parse(argv))
        sys.stdout.flush()
        if stdout.lost_results:
            print(f"cannot write to standard output: {stdout.error}", file=sys.stderr)
            return status or 1
        return status


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    args, extra = (whole := parser()).parse_known_args(argv)
    # argparse ends an optional list of positional arguments at the first flag.
    if extra and hasattr(args, "tests") and not any(word.startswith("-") for word in extra):
        args.tests += extra
    elif extra:
        whole.error(f"unrecognized arguments: {' '.join(extra)}")
    return args


def _run(args: argparse.Namespace) -> int:
    try:
        status: int = args.run(args)
        return status
    except PinwheelError as error:
        print(error, file=sys.stderr, flush=True)
        if error.shell:  # The script exits with 1, however the shell is left.
            os.execvp(error.shell[0], error.shell)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
