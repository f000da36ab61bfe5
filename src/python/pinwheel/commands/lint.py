"""`lint`, which finds what floats or reruns too much, and `fix`, which moves ARGs down."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pinwheel.dockerfile import arg_moves, document
from pinwheel.dockerfile.rewrite import with_scoped_args
from pinwheel.errors import InputError
from pinwheel.reports.lint import check, scripts
from pinwheel.reports.lint.findings import RULES, Finding, check_rules
from pinwheel.reports.lint.release_rules import Coverage
from pinwheel.settings.verbs import LintSettings
from pinwheel.sources.context.contexts import Contexts
from pinwheel.text import count
from pinwheel.workspace import build_spec
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import Target, Targets

__all__ = ["RULES", "Fixed", "Linted", "fix", "lint", "with_scoped_args"]


@dataclass(frozen=True)
class Linted:
    """The findings of some Dockerfiles."""

    findings: Sequence[Finding]
    status: int
    text: str


def lint(
    projects: Sequence[Project],
    targets: Targets | None,
    settings: LintSettings,
    known_args: Collection[str],
    given_args: Collection[str] = (),
) -> Linted:
    """Checks Dockerfiles and their pins.

    Without `targets`, the rules on what a release leaves out are not applied.
    """
    check_rules(settings.warn, "[pinwheel-lint].warn")
    found = {
        finding
        for one in projects
        for finding in check.lint(
            one.spec, one.plan, given_args, _coverage(one, targets), known_args
        )
    }
    return Linted(sorted(found), *check.verdict(sorted(found), settings.warn))


def _coverage(project: Project, targets: Targets | None) -> Coverage | None:
    def flavors(some: Iterable[Target]) -> set[str]:
        own = (target for target in some if target.project.name == project.name)
        each = ({one.flavor} if one.flavor else project.flavors[one.node] for one in own)
        return set[str]().union(*each)

    if targets is None:
        return None
    published = (image for image in targets.images if image.is_published)
    return Coverage(flavors(targets.tests), flavors(published), flavors(targets.wheels))


@dataclass(frozen=True)
class Fixed:
    """A Dockerfile's new text, with a line for each ARG that moved, and for each that stays."""

    data: bytes
    moved: Sequence[str]
    staying: Sequence[str]


def fix(path: str, data: bytes, context: str, names: Collection[str]) -> Fixed:
    """Moves ARGs to where they are used. Without `names`, it only says which ARGs could move."""
    dockerfile = document.load(data, path)
    build_spec.check_declared(names, dockerfile.declared_args(), path)
    movable = set(names or check.movable_pins(dockerfile))
    readers = _readers(dockerfile, context, movable)
    movable -= readers.keys()
    staying = [
        f"{path}: {arg} stays, since {os.path.relpath(by)} reads it." for arg, by in readers.items()
    ]
    if not names:
        # A RUN has every ARG in its environment, and its text cannot show what it reads of that.
        staying += [
            f"{path}:{move.line}: {move.name} stays, since a script or program in the "
            f"{count(move.runs, 'RUN step')} above its first use may read it. "
            f"If none does, give --scoped-arg={move.name}."
            for move in arg_moves.arrange(dockerfile, movable).moves
        ]
    fixed, moves = with_scoped_args(data, path, movable if names else set())
    moved = [
        f"{path}:{one.line}: moved {one.name} below {count(one.runs, 'RUN step')}." for one in moves
    ]
    return Fixed(fixed, moved, staying)


def _readers(dockerfile: document.Dockerfile, context: str, names: set[str]) -> dict[str, Path]:
    """A script that names an ARG above its new place, for each ARG that has one."""
    files = Contexts.of(Path(), dockerfile.path, context)
    try:
        planned = build_spec.plan(build_spec.BuildSpec(dockerfile), {})
    except InputError:  # Without its build args there is no telling what it copies.
        return {}
    return scripts.readers(arg_moves.arrange(dockerfile, names).moves, planned, files)
