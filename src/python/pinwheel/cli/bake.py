"""`pinwheel bake`, which takes what people type for `docker buildx bake`."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pinwheel.cli import build, build_flags
from pinwheel.cli.parser import add_list
from pinwheel.errors import InputError
from pinwheel.workspace.bake_files import COMPOSE_GLOBS, ComposeOptions, is_compose_file
from pinwheel.workspace.build_spec import parse_args

# Bake reads all of these that exist, in this order.
_USUAL_FILES = (
    *COMPOSE_GLOBS,
    *(f"docker-bake{part}.{kind}" for part in ("", ".override") for kind in ("json", "hcl")),
)


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build the targets of bake files, with the flags of docker buildx bake"
    parser = commands.add_parser("bake", help=summary, description=summary)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: the group default")
    text = "a bake file, or - for standard input; default: $BUILDX_BAKE_FILE, or the usual ones"
    add_list(parser, "-f --file", "FILE", text, dest="files")
    add_list(parser, "--set", "TARGET.KEY=V", "a value in place of the file's", dest="overrides")
    add_list(parser, "--var", "NAME=V", "the value of a variable of the file")
    parser.add_argument("--print", action="store_true", help="let buildx print the targets")
    parser.add_argument("--list", metavar="KIND", help="let buildx list targets or variables")
    build.add_flags(parser)
    parser.set_defaults(run=_bake, listed="targets")


def _bake(args: argparse.Namespace) -> int:
    build.refuse_remote(args.targets)
    with ExitStack() as stack:
        files = [_from_standard_input(stack) if one == "-" else one for one in _files(args.files)]
        args.file, args.override_file = files[0], [*files[1:], *args.override_file]
        args.target += args.targets
        args.bake_set += args.overrides
        args.context = args.context or "."
        given = replace(build_flags.given_by(args), variables=parse_args(args.var))
        if of_compose := [f"--file={file}" for file in files if is_compose_file(file)]:
            # As in bake, every profile is on, and no override file is read unasked.
            flags = ["--project-directory=.", "--profile=*", *of_compose]
            given = replace(given, compose=ComposeOptions(flags))
        if args.print or args.list:
            from pinwheel.commands.buildx_calls import call_buildx

            switches = (f"--{name}" for name in ("load", "pull", "push") if getattr(args, name))
            return call_buildx(
                given, [f"--list={args.list}"] if args.list else ["--print", *switches]
            )
        return build.run(args, given)


def _files(given: list[str]) -> list[str]:
    separator = os.environ.get("BUILDX_BAKE_PATH_SEPARATOR") or os.pathsep
    named = given or list(filter(None, os.environ.get("BUILDX_BAKE_FILE", "").split(separator)))
    if files := [one.removeprefix("cwd://") for one in named] or list(
        filter(os.path.isfile, _USUAL_FILES)
    ):
        return files
    raise InputError("this folder has no bake file.", "name one with -f.")


def _from_standard_input(stack: ExitStack) -> str:
    """A file with that text. Its name says which language it is in."""
    data = sys.stdin.buffer.read()
    is_compose = any(line.startswith(b"services:") for line in data.splitlines())
    suffix = ".json" if data.lstrip().startswith(b"{") else ".yaml" if is_compose else ".hcl"
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pinwheel-"))
    (file := Path(folder, f"stdin{suffix}")).write_bytes(data)
    return str(file)
