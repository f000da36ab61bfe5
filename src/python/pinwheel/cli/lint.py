"""`pinwheel lint` and `pinwheel fix`."""

from __future__ import annotations

import argparse
import difflib
import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

from pinwheel import disk
from pinwheel.cli import build_flags, setting_flags
from pinwheel.cli.parser import add_format, add_list
from pinwheel.dockerfile import arg_moves, document
from pinwheel.dockerfile.rewrite import with_scoped_args
from pinwheel.errors import InputError
from pinwheel.reports.lint.findings import RULES, check_rules
from pinwheel.settings.verbs import LintSettings
from pinwheel.sources.context.contexts import Contexts
from pinwheel.text import count, read_bytes
from pinwheel.workspace import build_spec, loading
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.spec_reader import BuildArguments, stage_labels


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    lint = build_flags.add_command(
        commands, "lint", "find what floats, and pins that rerun too much"
    )
    lint.epilog = f"Rules: {', '.join(RULES)}. Without --target, every stage is checked."
    build_flags.add_build_flags(lint)
    setting_flags.add(lint, LintSettings)
    add_format(lint, "text", "json")
    lint.set_defaults(run=_lint)

    fix = build_flags.add_command(
        commands, "fix", "move ARGs down to the first step that names them"
    )
    fix.epilog = "Without --scoped-arg, it lists the pins that could move, and changes nothing."
    add_list(fix, "--scoped-arg", "NAME", "an ARG that no RUN reads before a step names it")
    add_list(
        fix, "--target", "NAME", "of a bake file, a target or a group whose Dockerfiles to fix"
    )
    fix.add_argument("--context", metavar="DIR", help="default: the file's folder")
    fix.add_argument("--diff", action="store_true", help="print the change and write nothing")
    fix.set_defaults(run=_fix)


def _lint(args: argparse.Namespace) -> int:
    from pinwheel.commands import running
    from pinwheel.reports.lint.check import lint, verdict

    changes = setting_flags.changes(args, LintSettings)
    check_rules(changes.get("warn", ()))
    given = build_flags.given_by(args)
    is_family = is_bake_file(args.file) or os.path.isdir(args.file)
    targets = args.target if args.target or is_family else stage_labels(args.file)
    projects = loading.load_all(replace(given, targets=targets), as_typed=True)
    known = loading.known_args(projects)
    each = (lint(one.spec, one.plan, given.build_args, None, known) for one in projects)
    found = sorted({finding for findings in each for finding in findings})
    status, text = verdict(found, running.settings_of(projects, LintSettings, changes).warn)
    if args.format == "json":
        text = json.dumps({"findings": [asdict(finding) for finding in found]}, indent=2) + "\n"
    sys.stdout.write(text)
    return status


def _readers(
    args: argparse.Namespace, dockerfile: document.Dockerfile, names: set[str]
) -> dict[str, Path]:
    from pinwheel.reports.lint.scripts import readers

    files = Contexts.of(Path(), args.file, args.context or os.path.dirname(args.file))
    try:
        planned = build_spec.plan(build_spec.BuildSpec(dockerfile), {})
    except InputError:  # Without its build args there is no telling what it copies.
        return {}
    return readers(arg_moves.arrange(dockerfile, names).moves, planned, files)


def _fix(args: argparse.Namespace) -> int:
    if not is_bake_file(args.file):
        return _fix_dockerfile(args)
    wanted = loading.load_all(BuildArguments(args.file, args.context, args.target), as_typed=True)
    projects = list(wanted[0].others.values())
    build_spec.check_declared(args.scoped_arg, loading.known_args(projects), args.file)
    for path, project in {project.plan.dockerfile: project for project in projects}.items():
        names = project.spec.dockerfile.declared_args().intersection(args.scoped_arg)
        if os.path.isfile(path) and (names or not args.scoped_arg):  # Else its text is inline.
            own = {"file": path, "context": project.context, "scoped_arg": sorted(names)}
            _fix_dockerfile(argparse.Namespace(**{**vars(args), **own}))
    return 0


def _list_candidates(dockerfile: document.Dockerfile, names: set[str]) -> None:
    """Says which ARGs could move, and how to have them moved."""
    for move in arg_moves.arrange(dockerfile, names).moves:
        print(
            f"{dockerfile.path}:{move.line}: {move.name} stays, since a script or program in the "
            f"{count(move.runs, 'RUN step')} above its first use may read it. "
            f"If none does, give --scoped-arg={move.name}.",
            file=sys.stderr,
        )


def _fix_dockerfile(args: argparse.Namespace) -> int:
    from pinwheel.reports.lint.check import movable_pins

    path = Path(args.file)
    data = read_bytes(path, args.file)
    dockerfile = document.load(data, args.file)
    build_spec.check_declared(args.scoped_arg, dockerfile.declared_args(), args.file)
    names = set(args.scoped_arg or movable_pins(dockerfile))
    for arg, script in _readers(args, dockerfile, names).items():
        print(
            f"{args.file}: {arg} stays, since {os.path.relpath(script)} reads it.", file=sys.stderr
        )
        names.remove(arg)
    if not args.scoped_arg:
        # A RUN has every ARG in its environment, and its text cannot show what it reads of that.
        _list_candidates(dockerfile, names)
        names.clear()
    fixed, moves = with_scoped_args(data, args.file, names)
    if args.diff:
        name = bytes(path)
        old, new = data.splitlines(keepends=True), fixed.splitlines(keepends=True)
        sys.stdout.buffer.writelines(difflib.diff_bytes(difflib.unified_diff, old, new, name, name))
        return 0
    if not moves:
        print(f"{args.file}: nothing was moved.")
        return 0
    try:
        disk.replace_content(path, fixed)
    except OSError as error:
        cause = f"cannot be written: {error.strerror}."
        raise InputError(cause, "make it writable, or use --diff.", args.file) from None
    for move in moves:
        print(f"{args.file}:{move.line}: moved {move.name} below {count(move.runs, 'RUN step')}.")
    return 0
