"""`pinwheel test` and `pinwheel bisect`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cli import build_flags, setting_flags
from pinwheel.cli.parser import add_format, add_list, seconds
from pinwheel.errors import BuildError
from pinwheel.settings.verbs import BisectSettings, TestSettings
from pinwheel.workspace.build_spec import parse_args

if TYPE_CHECKING:
    from pinwheel.commands.test import GivenTests

_VERDICTS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped, no case ran"}
_JSON_FIELDS = (
    *("test", "node", "digest", "status", "output"),
    *("outcome", "cached", "skipped_for_gpu", "passed"),
)


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    test = build_flags.add_command(commands, "test", "run tests inside an image, and cache a pass")
    test.add_argument("--junit", type=Path, metavar="DIR", help="write a report of each test here")
    add_format(test, "text", "json")
    test.set_defaults(run=_test)

    summary = "find the first commit or release of a pin at which tests fail"
    bisect = build_flags.add_command(commands, "bisect", summary)
    setting_flags.add(bisect, BisectSettings)
    bisect.set_defaults(run=_bisect)

    for parser in (test, bisect):
        text = "a pytest file, or a folder of them; default: the tests of BUILD files"
        parser.add_argument("tests", nargs="*", metavar="TEST", help=text)
        add_test_flags(parser, "-c --command")
        parser.set_defaults(listed="tests")
        build_flags.add_run_flags(parser)


def add_test_flags(parser: argparse.ArgumentParser, command_flag: str) -> None:
    text = "a shell command that must succeed; it needs no Python"
    add_list(parser, command_flag, "TEXT", text, dest="test_commands")
    add_list(parser, "--with", "PATH", "a file or a folder that the tests read", dest="test_files")
    add_list(parser, "-e --env", "K=V", "a variable for the tests")
    parser.add_argument("--network", action="store_true", help="give the tests a network")
    parser.add_argument(
        "--timeout", type=seconds, metavar="SECONDS", help="end a test that takes longer, as failed"
    )
    setting_flags.add(parser, TestSettings)


def given_tests(args: argparse.Namespace) -> GivenTests:
    from pinwheel.commands.test import GivenTests

    return GivenTests(
        paths=args.tests,
        commands=args.test_commands,
        files=args.test_files,
        env=parse_args(args.env),
        network=args.network,
        timeout=args.timeout,
    )


def _test(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.test import Tests, test, write_junit
    from pinwheel.workspace.targets import nodes_of

    projects = build_flags.projects_of(args)
    targets = given_tests(args).or_declared(projects)
    with progress.run_of(args, nodes_of(targets) or {projects[0]: []}) as run:
        done = Tests(run.call(test, targets), run.scheduler.events)
        for result in done.results:
            # Why cases were skipped matters where that fails the run.
            if result.outcome == "failed" or result.node in done.untested:
                run.say_at_end(result.output)
    if args.junit:
        write_junit(done.results, args.junit)
    if args.format == "json":
        tests = [{name: getattr(one, name) for name in _JSON_FIELDS} for one in done.results]
        print(json.dumps({**run.stages_by_outcome, "tests": tests}, indent=2))
    else:
        for result in done.results:
            cached = " (cached)" if result.cached else ""
            print(f"{result.test} in {result.node}: {_VERDICTS[result.outcome]}{cached}")
    for node in done.untested:
        fix = "see above why. A test that is marked `gpu` needs a machine with one."
        print(BuildError(f"no test case ran in {node}.", fix), file=sys.stderr)
    return int(not done.passed)


def _bisect(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands import bisect, bump
    from pinwheel.workspace.targets import nodes_of

    bisect.check(settings := setting_flags.alone(args, BisectSettings))
    projects = build_flags.projects_of(args)
    first, tests = projects[0], given_tests(args).or_declared(projects)
    if settings.arg:
        pins = bump.pins_in(first.spec.dockerfile, settings.arg)
    else:
        pins = bump.find_pins(first.workspace, first.settings, settings.pin)
    wanted = nodes_of(tests) or {first: []}
    # The pin's own commit need not even be locked, so the cache is asked only of each trial.
    with progress.run_of(args, wanted, caller_handles_failures=True, asks_cache=False) as run:
        answer = run.call(bisect.bisect, bump.only(pins), tests, settings)
    sys.stdout.write(answer)
    return 0
