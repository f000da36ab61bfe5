"""`pinwheel compose build`, which takes what people type for `docker compose build`."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from pinwheel.cli import build, build_flags
from pinwheel.cli.parser import add_list
from pinwheel.errors import InputError
from pinwheel.workspace.bake_files import COMPOSE_GLOBS, ComposeOptions
from pinwheel.workspace.loading import NothingToBuildError

# The flags before `build` that Compose is handed, with what their values are.
_OF_PROJECT = {
    "-f --file": "FILE",
    "--env-file": "FILE",
    "--profile": "NAME",
    "--project-directory": "DIR",
    "-p --project-name": "NAME",
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build the services of compose files, with the flags of docker compose"
    compose = commands.add_parser("compose", help=summary, description=summary)
    for flags, metavar in _OF_PROJECT.items():
        add_list(compose, flags, metavar, "as for Compose", dest=flags)
    compose.add_argument("--compatibility", action="store_true", help="as for Compose")
    styles = ("auto", "tty", "plain", "json", "quiet")
    compose.add_argument("--progress", dest="style", choices=styles, help="as for Compose")
    for flag in ("--ansi", "--parallel"):  # They are about Compose's own output and requests.
        compose.add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    summary = "build services, and reuse every stage whose inputs are the same"
    inner = compose.add_subparsers(required=True, metavar="COMMAND")
    parser = inner.add_parser("build", help=summary, description=summary)
    parser.add_argument("services", nargs="*", metavar="SERVICE", help="default: all")
    parser.add_argument("--with-dependencies", action="store_true", help="as for Compose")
    parser.add_argument("--print", action="store_true", help="print the services as bake targets")
    for flag in ("--parallel", "--no-rm"):  # Compose ignores them too.
        parser.add_argument(flag, dest=flag, action="store_true", help=argparse.SUPPRESS)
    build.add_flags(parser)
    parser.set_defaults(run=_compose, listed="services")


def _compose(args: argparse.Namespace) -> int:
    flags = [
        f"{names.split()[-1]}={value}" for names in _OF_PROJECT for value in getattr(args, names)
    ]
    flags += ["--compatibility"] if args.compatibility else []
    # Compose looks in its .env too for a build arg that is given with no value.
    words = [
        f"--build-arg={name}"
        for name in args.build_arg
        if "=" not in name and name not in os.environ
    ]
    words += ["--with-dependencies"] if args.with_dependencies else []
    args.file, *args.override_file = _files(args)
    args.context = "."
    args.progress = {"json": "rawjson"}.get(args.style, args.style or args.progress)
    given = build_flags.given_by(args)
    given = replace(
        given,
        compose=ComposeOptions(flags, [*words, "--", *args.services]),
        # Compose gives a service the host's network without being asked twice.
        settings={**given.settings, "allow": [*given.settings.get("allow", ()), "network.host"]},
    )
    try:
        if args.print:
            from pinwheel.commands.buildx_calls import call_buildx

            return call_buildx(given, ["--print"])
        return build.run(args, given)
    except NothingToBuildError:
        print("Warning: no service has anything to build.", file=sys.stderr)
        return 0


def _files(args: argparse.Namespace) -> list[str]:
    """The files that Compose will find. They are for messages, and for what is private."""
    named = getattr(args, "-f --file") or os.environ.get("COMPOSE_FILE", "").split(os.pathsep)
    if "-" in named:
        raise InputError(
            "Pinwheel reads no compose file from standard input.", "write it to a file."
        )
    start = Path(*getattr(args, "--project-directory")[-1:]).absolute()
    usual = (folder / name for folder in (start, *start.parents) for name in COMPOSE_GLOBS)
    if (
        files := list(filter(None, named))
        or [os.path.relpath(one) for one in usual if one.is_file()][:1]
    ):
        return files
    raise InputError(
        "neither this folder nor one above it has a compose file.", "name one with -f."
    )
