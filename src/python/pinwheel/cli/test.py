"""`pinwheel test`."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
import time
from dataclasses import asdict

from pinwheel.cli import options, planning
from pinwheel.cli.flags import add_format, add_list
from pinwheel.errors import BuildError, InputError
from pinwheel.project.recipe import parse_args

_VERDICTS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped, no case ran"}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = planning.add_command(commands, "test", "run tests inside an image, and cache a pass")
    parser.add_argument(
        "tests", nargs="*", metavar="TEST", help="a pytest file, or a folder of them"
    )
    add_list(
        parser, "-c --command", "TEXT", "a shell command that must succeed; it needs no Python"
    )
    add_list(parser, "--with", "PATH", "a file or a folder that the tests read")
    add_list(parser, "-e --env", "K=V", "a variable for the tests")
    parser.add_argument("--pytest-args", default="", metavar="TEXT", help="such as '-k import -x'")
    parser.add_argument("--network", action="store_true", help="give the tests a network")
    parser.add_argument("--force", action="store_true", help="run what has passed before too")
    planning.add_build_flags(parser)
    options.add_run_flags(parser)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_test)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot split {text!r}: {error}.", "quote it as for a shell.") from None


def _test(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.test import REPORT, run_all
    from pinwheel.execute.image_tests import ImageTest
    from pinwheel.execute.summary import subjects

    started = time.monotonic()
    projects, files = options.projects_of(args), vars(args)["with"]
    how = ImageTest(
        "", _words(args.pytest_args), parse_args(args.env), "", (), args.network, REPORT
    )
    with progress.shown(args.progress, args.trace) as shown:
        done = run_all(projects, args.tests, args.command, files, how, args.force, shown)
    for result in done.results:
        # Why cases were skipped matters where that fails the run.
        if result.outcome == "failed" or result.node in done.untested:
            sys.stderr.write(result.output)
    progress.print_summary(done.events, started, args.progress, args.trace)
    if args.format == "json":
        tests = [{**asdict(result), "passed": result.passed} for result in done.results]
        nodes = {kind: subjects(done.events, kind) for kind in ("built", "reused")}
        print(json.dumps({**nodes, "tests": tests}, indent=2))
    else:
        for result in done.results:
            cached = " (cached)" if result.cached else ""
            print(f"{result.test} in {result.node}: {_VERDICTS[result.outcome]}{cached}")
    for node in done.untested:
        fix = "see above why. A test that is marked `gpu` needs a machine with one."
        print(BuildError(f"no test case ran in {node}.", fix), file=sys.stderr)
    return int(not done.passed)
