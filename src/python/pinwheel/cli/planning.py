"""The flags that describe a build, as `docker build` has them, and the plans that they give."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pinwheel.dockerfile import document
from pinwheel.dockerfile.patterns import clean, has_wildcard
from pinwheel.dockerfile.scope import host_platform
from pinwheel.errors import InputError, suggest
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.nodes import Plan
from pinwheel.release import recipe as recipes
from pinwheel.release.lock_file import load_lock, lock_path
from pinwheel.release.recipe import Recipe
from pinwheel.sources.context import Contexts
from pinwheel.sources.view import DISK, View
from pinwheel.text import shorten


def add_command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("file", metavar="FILE", help="a Dockerfile")
    return parser


def add_list(parser: argparse.ArgumentParser, flag: str, metavar: str, summary: str) -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{summary}; repeatable"
    )


def add_format(parser: argparse.ArgumentParser, *names: str) -> None:
    parser.add_argument("--format", choices=names, default=names[0], help=f"default: {names[0]}")


def add_build_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--context", metavar="DIR", help="default: the file's folder")
    add_list(parser, "--target", "STAGE", "a stage to build (default: the last)")
    add_list(parser, "--build-arg", "K=V", "a build arg")
    add_list(parser, "--matrix", "K=A,B", "a build arg with several values")
    add_list(parser, "--build-context", "NAME=DIR", "a named context, or NAME=docker-image://IMAGE")
    add_list(parser, "--scoped-arg", "NAME", "an ARG to withhold until a step names it")
    add_list(parser, "--onbuild-image", "IMAGE", "a base whose ONBUILD triggers read the context")
    parser.add_argument("--platform", action="append", help="one; default: this machine's")


def add_change_flags(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--set", "K=V", "a new value for a build arg")
    parser.add_argument("--since", metavar="REV", help="compare with this git revision")


def read_recipe(args: argparse.Namespace, view: View = DISK) -> Recipe:
    dockerfile = document.load(view.read(Path(args.file), args.file), args.file)
    contexts = recipes.parse_args(args.build_context)
    lock = lock_path(args.file)
    return Recipe(
        dockerfile,
        contexts={name: recipes.parse_context(value) for name, value in contexts.items()},
        targets=tuple(args.target or [dockerfile.stages[-1].label]),
        platform=",".join(dict.fromkeys(args.platform or [host_platform()])),
        onbuild_images=tuple(args.onbuild_image),
        scoped_args=tuple(args.scoped_arg),
        lock=load_lock(view.read(Path(lock), lock) if view.is_file(Path(lock)) else None, lock),
        matrix=_matrix(args.matrix),
    )


def compare(args: argparse.Namespace, changed: list[str], since: str | None) -> Comparison:
    """With no change, the plan against itself."""
    recipe, given = read_recipe(args), recipes.parse_args(args.build_arg)
    known, new_values = recipe.known_args(), recipes.parse_args(changed)
    recipes.check_declared([*new_values, *recipe.matrix, *recipe.scoped_args], known, args.file)
    for name in recipe.matrix.keys() & {*new_values, *given}:
        cause = f"{shorten(name)} is in --matrix and has a value of its own too."
        raise InputError(cause, "give it in one place.")
    for name in recipes.undeclared(given, known):  # Scripts pass one list to many files.
        cause = f"no ARG declares {shorten(name)}, so a build drops it"
        print(f"{args.file}: warning: {cause}: {suggest(name, known)}", file=sys.stderr)

    files = _contexts(args, DISK)
    new = Keyed.of(recipes.plan(recipe, {**given, **new_values}), files)
    _mention_guess(args, new.plan)
    if since is not None:
        return Comparison(_keyed_at(since, args, given, recipe), new)
    return Comparison(Keyed.of(recipes.plan(recipe, given), files) if new_values else new, new)


def _mention_guess(args: argparse.Namespace, plan: Plan) -> None:
    """A wrong context shows as a missing file, but not where a step takes whatever is there."""
    reads = (read for node in plan.nodes.values() for read in node.stage.files)
    is_blind = any(not r.folder and (not clean(r.path) or has_wildcard(r.path)) for r in reads)
    folder = os.path.dirname(args.file)
    if is_blind and not args.context and not Path(folder).samefile(".") and not _is_top(folder):
        print(f"Note: the context is taken to be {folder}; --context sets it.", file=sys.stderr)


def _is_top(folder: str) -> bool:
    return Path(folder, ".git").exists()


def _keyed_at(
    revision: str, args: argparse.Namespace, given: Mapping[str, str], now: Recipe
) -> Keyed | str:
    from pinwheel.sources.revision import tree_at

    with tree_at(revision, Path(args.file).absolute().parent) as past:
        try:
            recipe = read_recipe(args, past)
            # A target that is new leaves the stages that it shares with the old ones reusable.
            labels = tuple(stage.label for stage in recipe.dockerfile.stages)
            if not {name.lower() for name in now.targets}.issubset(labels):
                recipe = replace(recipe, targets=labels)
            return Keyed.of(recipes.plan(recipe, given), _contexts(args, past))
        except InputError as error:
            return recipes.unplanned(revision, error)


def _contexts(args: argparse.Namespace, view: View) -> Contexts:
    return Contexts.of(Path(), args.file, args.context or os.path.dirname(args.file), view)


def _matrix(pairs: list[str]) -> dict[str, tuple[str, ...]]:
    matrix: dict[str, tuple[str, ...]] = {}
    for pair in pairs:
        for name, values in recipes.parse_args([pair]).items():
            listed = (value.strip() for value in values.split(","))
            matrix[name] = tuple(dict.fromkeys((*matrix.get(name, ()), *listed)))
    return matrix
