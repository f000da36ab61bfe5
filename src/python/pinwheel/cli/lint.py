"""`pinwheel lint` and `pinwheel fix`."""

from __future__ import annotations

import argparse
import difflib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pinwheel import disk
from pinwheel.cli import build_flags, setting_flags
from pinwheel.cli.parser import add_format, add_list
from pinwheel.commands import lint as verbs
from pinwheel.errors import InputError
from pinwheel.settings.verbs import LintSettings
from pinwheel.text import read_bytes
from pinwheel.workspace import build_spec, declared_targets, loading
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.build_files import NeedsPantsError
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import BuildArguments, stage_labels
from pinwheel.workspace.targets import Targets


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    lint = build_flags.add_command(
        commands, "lint", "find what floats, and pins that rerun too much"
    )
    lint.epilog = f"Rules: {', '.join(verbs.RULES)}. Without --target, every stage is checked."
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
    from pinwheel.commands import startup

    given = build_flags.given_by(args)
    has_several_files = is_bake_file(args.file) or os.path.isdir(args.file)
    targets = args.target if args.target or has_several_files else stage_labels(args.file)
    projects = loading.load_all(replace(given, targets=targets), as_typed=True)
    settings = startup.settings_of(
        projects, LintSettings, setting_flags.changes(args, LintSettings)
    )
    known = loading.known_args(projects)
    linted = verbs.lint(projects, _declared(projects), settings, known, given.build_args)
    if args.format == "json":
        print(json.dumps({"findings": [asdict(finding) for finding in linted.findings]}, indent=2))
    else:
        sys.stdout.write(linted.text)
    return linted.status


def _declared(projects: Sequence[Project]) -> Targets | None:
    """The targets of BUILD files. None where none says what is released, or only Pants can tell."""
    with suppress(NeedsPantsError):
        if any(project.declaration and not project.spec.matrix for project in projects):
            return declared_targets.read(projects).targets
    return None


def _fix(args: argparse.Namespace) -> int:
    if not is_bake_file(args.file):
        _fix_dockerfile(args.file, args.context, args.scoped_arg, args.diff)
        return 0
    wanted = loading.load_all(BuildArguments(args.file, args.context, args.target), as_typed=True)
    projects = list(wanted[0].others.values())
    build_spec.check_declared(args.scoped_arg, loading.known_args(projects), args.file)
    for path, project in {project.plan.dockerfile: project for project in projects}.items():
        names = project.spec.dockerfile.declared_args().intersection(args.scoped_arg)
        if os.path.isfile(path) and (names or not args.scoped_arg):  # Else its text is inline.
            _fix_dockerfile(path, project.context, sorted(names), args.diff)
    return 0


def _fix_dockerfile(file: str, context: str | None, names: Sequence[str], as_diff: bool) -> None:
    data = read_bytes(path := Path(file), file)
    fixed = verbs.fix(file, data, context or os.path.dirname(file), names)
    sys.stderr.writelines(f"{line}\n" for line in fixed.staying)
    if as_diff:
        name = bytes(path)
        old, new = data.splitlines(keepends=True), fixed.data.splitlines(keepends=True)
        sys.stdout.buffer.writelines(difflib.diff_bytes(difflib.unified_diff, old, new, name, name))
        return
    try:
        if fixed.moved:
            disk.replace_content(path, fixed.data)
    except OSError as error:
        cause = f"cannot be written: {error.strerror}."
        raise InputError(cause, "make it writable, or use --diff.", file) from None
    print("\n".join(fixed.moved) or f"{file}: nothing was moved.")
