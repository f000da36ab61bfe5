"""Parses the command line, and turns an error into one message and an exit status."""

from __future__ import annotations

import argparse
import io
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
from pinwheel.errors import PinwheelError


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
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
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A user's file may hold any bytes.
            stream.reconfigure(errors="backslashreplace")
    args, extra = (whole := parser()).parse_known_args(argv)
    # argparse ends an optional list of positional arguments at the first flag.
    if extra and hasattr(args, "tests") and not any(word.startswith("-") for word in extra):
        args.tests += extra
    elif extra:
        whole.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except PinwheelError as error:
        print(error, file=sys.stderr, flush=True)
        if error.shell:
            os.execvp(error.shell[0], error.shell)
        return error.exit_status
    except BrokenPipeError:  # As under `| head`. Python would complain again while exiting.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
