"""Parses the command line, and turns an error into one message and an exit status."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from signal import SIGINT, SIGTERM
from typing import TYPE_CHECKING

import pinwheel
from pinwheel.cli import signals
from pinwheel.cli.parser import Parser, flags_of
from pinwheel.cli.streams import forgiving_streams
from pinwheel.errors import PinwheelError, from_os_error, suggest
from pinwheel.text import shorten

if TYPE_CHECKING:  # So that Pants knows of them too.
    from pinwheel.cli import (  # noqa: F401
        archive,
        bake,
        build,
        bump,
        compose,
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
    *("build", "bake", "compose", "test", "run", "publish"),
    *("graph", "bump", "lock", "archive", "reproduce", "lint"),
    *("wheel", "index", "pins", "inspection", "promotion", "signing", "store", "engine", "doctor"),
)
# The other ways in which `docker` spells a command.
_DOCKER_SPELLINGS = {
    "buildx": {"build": "build", "b": "build", "bake": "bake", "f": "bake"},
    "builder": {"build": "build"},
    "image": {"build": "build"},
}


def parser(command: str = "") -> argparse.ArgumentParser:
    """Given one of the commands that build, it knows only that one, and so starts sooner."""
    root = Parser(
        prog="pinwheel",
        description="Build and test a Dockerfile stage by stage, and say what a change rebuilds.",
        epilog="Exit status: 0 done, 1 a build or check failed, 2 bad input.",
    )
    root.add_argument("--version", action="version", version=f"pinwheel {pinwheel.__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for name in [command] if command in ("build", "bake", "compose", "test", "run") else _MODULES:
        importlib.import_module(f"pinwheel.cli.{name}").register(commands)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours. Collecting so often would be a tenth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        signals.raise_on_sigterm()
    with forgiving_streams() as stdout:
        status = _run(_parse(sys.argv[1:] if argv is None else argv))
        if argv is None and status in (128 + SIGINT, 128 + SIGTERM):
            signals.end_children()
        sys.stdout.flush()
        if stdout.lost_results:
            print(f"cannot write to standard output: {stdout.error}", file=sys.stderr)
            return status or 1
        return status


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    known = _DOCKER_SPELLINGS.get(argv[0], {}) if argv else {}
    if inner := next((word for word in argv[1:] if word in known), None):
        rest = list(argv[1:])
        rest.remove(inner)
        argv = [known[inner], *rest]
    elif known:
        parser().exit(
            2,
            f"Of `docker {argv[0]}`, only what builds is here.\nFix: use docker for this.\n",
        )
    args, extra = (whole := parser(argv[0] if argv else "")).parse_known_args(argv)
    flags = [word.partition("=")[0] for word in extra if word.startswith("-") and word != "-"]
    if flags:
        fix = suggest(flags[0], flags_of(whole, argv[0]))
        fix = fix if fix.startswith("did") else f"see `pinwheel {argv[0]} --help`."
        whole.exit(2, f"pinwheel {argv[0]} has no flag {shorten(flags[0])}.\nFix: {fix}\n")
    if extra and not hasattr(args, "listed"):
        fix = f"quote a value that has spaces, or see `pinwheel {argv[0]} --help`."
        whole.exit(2, f"pinwheel {argv[0]} has no use for {shorten(extra[0])!r}.\nFix: {fix}\n")
    if extra:  # argparse ends an optional list of positional arguments at the first flag.
        setattr(args, args.listed, [*getattr(args, args.listed), *extra])
    return args


def _run(args: argparse.Namespace) -> int:
    try:
        status: int = args.run(args)
        return status
    except PinwheelError as error:
        if not error.was_announced:
            print(error, file=sys.stderr, flush=True)
        if error.shell:  # The script exits with 1, however the shell is left.
            os.execvp(error.shell[0], error.shell)
        return error.exit_status
    except OSError as error:
        print(from_os_error(error), file=sys.stderr, flush=True)
        return 1
    except KeyboardInterrupt as interrupt:
        return 128 + (SIGTERM if isinstance(interrupt, signals.Terminated) else SIGINT)
