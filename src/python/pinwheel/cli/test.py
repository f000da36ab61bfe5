"""`pinwheel test` and `pinwheel bisect`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cli import build_flags, setting_flags
from pinwheel.cli.parser import add_format, add_list, seconds
from pinwheel.errors import BuildError, InputError
from pinwheel.settings.declarations import with_changes
from pinwheel.settings.verbs import BisectSettings, TestSettings
from pinwheel.workspace.build_spec import parse_args
from pinwheel.workspace.pants_toml import PantsToml

if TYPE_CHECKING:
    from pinwheel.cli.progress import Run
    from pinwheel.commands.test import GivenTests, TestResult

_VERDICTS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped, no case ran"}
_NEEDS = ("volumes", "rdma", "ipc", "memlock", "roles", "hosts")
_JSON_FIELDS = (
    *("test", "node", "digest", "status", "output"),
    *("outcome", "cached", "skipped_for_gpu", "passed", "gpus"),
)


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "run tests inside an image, and cache a pass"
    test = commands.add_parser("test", help=summary, description=summary)
    text = f"{build_flags.FILE}; with --image, the first test"
    test.add_argument("file", nargs="?", metavar="FILE", help=text)
    test.add_argument(
        "--image", metavar="NAME", help="test this published image, and build nothing"
    )
    test.add_argument("--attach", action="store_true", help="add the results to --image's record")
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
    text = "mount this of the test's host, read-only; a pass is kept under the name and version"
    add_list(parser, "--volume", "NAME@VERSION=SOURCE:TARGET", text, dest="volumes")
    parser.add_argument("--rdma", action="store_const", const=True, help="pass the RDMA devices")
    parser.add_argument("--test-shm-size", metavar="SIZE", help="of /dev/shm in the tests")
    parser.add_argument("--ipc", choices=("host", "private"), help="default: host with a GPU")
    parser.add_argument("--memlock", metavar="SIZE", help="what a test may lock, or `unlimited`")
    add_list(parser, "--role", "NAME", "run each test in a container for each role", dest="roles")
    parser.add_argument("--hosts", type=int, metavar="N", help="spread the roles over N test hosts")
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
        needs={
            "shm_size": args.test_shm_size,
            **{name: getattr(args, name) for name in _NEEDS},
        },
    )


@contextmanager
def _results(args: argparse.Namespace) -> Iterator[tuple[Run, list[TestResult]]]:
    from pinwheel.cli import progress
    from pinwheel.commands.test import test
    from pinwheel.workspace.targets import nodes_of

    if args.attach:
        raise InputError("--attach needs an image in a registry.", "give --image NAME.")
    if not (args.file or args.tests):
        raise InputError("there is no image to test.", "give a Dockerfile, or --image NAME.")
    args.file = args.file or args.tests.pop(0)  # After a flag, argparse gives it to the list.
    projects = build_flags.projects_of(args)
    targets = given_tests(args).or_declared(projects)
    with progress.run_of(args, nodes_of(targets) or {projects[0]: []}) as run:
        yield run, run.call(test, targets)


@contextmanager
def _results_in_published(args: argparse.Namespace) -> Iterator[tuple[Run, list[TestResult]]]:
    from pinwheel.cli import progress
    from pinwheel.commands.published_tests import test_published
    from pinwheel.workspace import loading, spec_reader

    args.tests = [*filter(None, [args.file]), *args.tests]
    for path in (path for path in args.tests if not (path.endswith(".py") or Path(path).is_dir())):
        raise InputError("it is no pytest file.", "with --image, name only tests.", path)
    root, given = spec_reader.find_root(Path()), given_tests(args)
    projects = loading.load_repository(root, (), {})
    tests = with_changes(
        PantsToml(root).group(TestSettings), setting_flags.changes(args, TestSettings)
    )
    with progress.run_at(
        root, setting_flags.settings_at(root, args), args.progress, tests=tests
    ) as run:
        yield run, run.call(test_published, args.image, given, projects, args.attach)


def _test(args: argparse.Namespace) -> int:
    from pinwheel.commands.test import Tests, write_junit

    with (_results_in_published if args.image else _results)(args) as (run, results):
        done = Tests(results, run.scheduler.events)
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
