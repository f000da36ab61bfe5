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
from pinwheel.project.recipe import parse_args


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = planning.add_command(commands, "test", "run pytest inside an image, and cache a pass")
    parser.add_argument("tests", nargs="+", metavar="TEST", help="a test file, or a folder of them")
    add_list(parser, "--with", "PATH", "a file or a folder that the tests read")
    add_list(parser, "-e --env", "K=V", "a variable for the tests")
    parser.add_argument("--pytest-args", default="", metavar="TEXT", help="such as '-k import -x'")
    parser.add_argument("--network", action="store_true", help="give the tests a network")
    parser.add_argument("--force", action="store_true", help="run what has passed before too")
    planning.add_build_flags(parser)
    options.add_run_flags(parser)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_test)


def _test(args: argparse.Namespace) -> int:
    from pinwheel.builds.summary import subjects
    from pinwheel.cli import progress
    from pinwheel.commands.test import run_tests

    started, project = time.monotonic(), options.project_of(args)
    with progress.shown(args.progress, args.trace) as shown:
        done = run_tests(
            project,
            args.tests,
            files=vars(args)["with"],
            args=shlex.split(args.pytest_args),
            env=parse_args(args.env),
            network=args.network,
            force=args.force,
            progress=shown,
        )
    sys.stderr.writelines(result.output for result in done.results if not result.passed)
    progress.print_summary(done.events, started, args.progress, args.trace)
    if args.format == "json":
        tests = [{**asdict(result), "passed": result.passed} for result in done.results]
        nodes = {kind: subjects(done.events, kind) for kind in ("built", "reused")}
        print(json.dumps({**nodes, "tests": tests}, indent=2))
    else:
        for result in done.results:
            verdict = (
                "passed (cached)" if result.cached else "passed" if result.passed else "FAILED"
            )
            print(f"{result.test} in {result.node}: {verdict}")
    return int(not done.passed)
