"""Parses the command line, and turns an error into one message and an exit status."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pinwheel
from pinwheel.cli.parser import Parser
from pinwheel.cli.streams import forgiving_streams
from pinwheel.errors import PinwheelError, from_os_error

if TYPE_CHECKING:  # So that Pants knows of them too.
    from pinwheel.cli import (  # noqa: F401
        archive,
        build,
        bump,
        doctor,
        engine,
        graph,
        index,
        inspection,
        lint,
        lock,
        pins,
        promotion,
        publish,
        reproduce,
        run,
        signing,
        store,
        test,
        wheel,
    )

# Each registers its commands, in the order of the help.
_MODULES = (
    *("build", "test", "run", "publish", "graph", "bump", "lock", "archive", "reproduce", "lint"),
    *("wheel", "index", "pins", "inspection", "promotion", "signing", "store", "engine", "doctor"),
)


def parser(command: str = "") -> argparse.ArgumentParser:
    """Given one of the commands that build, it knows only that one, and so starts sooner."""
    root = Parser(
        prog="pinwheel",
        description="Build and test a Dockerfile stage by stage, and say what a change rebuilds.",
        epilog="Exit status: 0 done, 1 a build or check failed, 2 bad input.",
    )
    root.add_argument("--version", action="version", version=f"pinwheel {pinwheel.__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for name in [command] if command in ("build", "test", "run") else _MODULES:
        importlib.import_module(f"pinwheel.cli.{name}").register(commands)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours. Collecting so often would be a tenth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    with forgiving_streams() as stdout:
        status = _run(_parse(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        if stdout.lost_results:
            print(f"cannot write to standard output: {stdout.error}", file=sys.stderr)
            return status or 1
        return status


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    args, extra = (whole := parser(argv[0] if argv else "")).parse_known_args(argv)
    # argparse ends an optional list of positional arguments at the first flag.
    if extra and argv[0] in ("test", "bisect") and not any(word.startswith("-") for word in extra):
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
    except OSError as error:
        print(from_os_error(error), file=sys.stderr, flush=True)
        return 1
    except KeyboardInterrupt:
        return 130
