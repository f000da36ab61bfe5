"""The flags that describe a build, as `docker build` has them, and the project that they give."""

from __future__ import annotations

import argparse
import difflib
import os
import sys
from dataclasses import replace

from pinwheel.cli.flags import add_list
from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.errors import InputError
from pinwheel.graph.comparison import Comparison
from pinwheel.project import families
from pinwheel.project import recipe as recipes
from pinwheel.project.families import known_args, with_values
from pinwheel.project.loading import Given
from pinwheel.project.project import Project
from pinwheel.text import shorten

FILE = "a Dockerfile, a bake file or a compose file"
# MORI_COMIT is this close to MORI_COMMIT, and NODE_VERSION is not to GO_VERSION.
_LIKENESS_OF_A_TYPO = 0.9


def add_command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("file", metavar="FILE", help=FILE)
    return parser


def add_build_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--context", metavar="DIR", help="default: its target's, or the file's folder"
    )
    add_list(
        parser, "--target", "STAGE", "a stage, or a bake file's target or group; default: the usual"
    )
    add_list(
        parser, "--build-arg", "K=V", "a build arg; a name alone takes the environment's value"
    )
    add_list(parser, "--public-arg", "NAME", "a build arg whose value may be shown and shared")
    add_list(parser, "--matrix", "K=A,B", "a build arg with several values")
    add_list(parser, "--build-context", "NAME=DIR", "a named context, or NAME=docker-image://IMAGE")
    add_list(parser, "--scoped-arg", "NAME", "an ARG to withhold until a step names it")
    add_list(parser, "--onbuild-image", "IMAGE", "a base whose ONBUILD triggers read the context")
    parser.add_argument(
        "--platform",
        action="append",
        help="several with commas; default: $DOCKER_DEFAULT_PLATFORM, or this machine's",
    )
    add_list(parser, "--flavor-file", "FILE", "a flavor that no BUILD file lists")
    add_list(parser, "--override-file", "FILE", "a bake or compose file that overrides the first")
    add_list(parser, "--bake-set", "TARGET.KEY=V", "as --set of bake")
    parser.add_argument("--stages", metavar="NAME", help="the file's target, if it has several")
    parser.add_argument(
        "--plain", action="store_true", help="read no pants.toml, BUILD file or pin"
    )


def add_change_flags(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--set", "K=V", "a new value for a build arg, a pin or a bake file's variable")
    parser.add_argument("--since", metavar="REV", help="compare with this git revision")


def given_by(args: argparse.Namespace) -> Given:
    # As in Docker, a name that the environment lacks is not passed.
    pairs = (
        pair if "=" in pair else f"{pair}={os.environ[pair]}"
        for pair in args.build_arg
        if "=" in pair or pair in os.environ
    )
    return Given(
        args.file,
        context=args.context,
        targets=args.target,
        build_args=recipes.parse_args(pairs),
        contexts=recipes.parse_args(args.build_context),
        platform=",".join(listed_platforms(args.platform or ())),
        matrix=_matrix(args.matrix),
        scoped_args=args.scoped_arg,
        onbuild_images=args.onbuild_image,
        flavor_files=args.flavor_file,
        name=args.stages or "",
        plain=args.plain,
        sources=getattr(args, "source", ()),
        compiler_caches=getattr(args, "compiler_cache", ()),
        public_args=args.public_arg,
        more_files=args.override_file,
        bake_overrides=args.bake_set,
    )


def check_build_args(given: Given, *projects: Project) -> None:
    """Refuses a misspelt build arg, and warns of any other that no ARG declares.

    Docker drops those too, and scripts rely on it to pass one list to many Dockerfiles.
    """
    known = known_args(projects)
    for name in given.matrix.keys() & given.build_args.keys():
        cause = f"{shorten(name)} is in --matrix and has a value of its own too."
        raise InputError(cause, "give it in one place.")
    not_given = {name.upper(): name for name in known - given.build_args.keys()}
    for name in recipes.undeclared(given.build_args, known):
        cause = f"no ARG declares {shorten(name)}"
        for meant in difflib.get_close_matches(name.upper(), not_given, 1, _LIKENESS_OF_A_TYPO):
            fix = f"did you mean {not_given[meant]}? If not, leave it out."
            raise InputError(f"{cause}.", fix, given.dockerfile)
        print(f"{given.dockerfile}: warning: {cause}, so no step gets it.", file=sys.stderr)


def compared(
    args: argparse.Namespace, changed: list[str], since: str | None
) -> tuple[list[Project], Comparison]:
    """With no change, the plan against itself."""
    from pinwheel.commands import impact

    given, new_values = given_by(args), recipes.parse_args(changed)
    before = families.load_all(given, as_typed=True)
    other, projects = with_values(given, before, new_values) if new_values else (given, before)
    check_build_args(other, *projects)
    new = impact.keyed_all(projects)
    families.require_known_context(given, projects[0])
    if since is not None:
        old, assumed = impact.keyed_all_at(since, given, before)
        return projects, Comparison(old, replace(new, assumptions=[*new.assumptions, *assumed]))
    return projects, Comparison(impact.keyed_all(before) if new_values else new, new)


def _matrix(pairs: list[str]) -> dict[str, tuple[str, ...]]:
    matrix: dict[str, tuple[str, ...]] = {}
    for pair in pairs:
        for name, values in recipes.parse_args([pair]).items():
            listed = (value.strip() for value in values.split(","))
            matrix[name] = tuple(dict.fromkeys((*matrix.get(name, ()), *listed)))
    return matrix
