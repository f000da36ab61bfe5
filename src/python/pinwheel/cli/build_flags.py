"""The flags that describe a build, as `docker build` has them, and the project that they give."""

from __future__ import annotations

import argparse
import difflib
import os
import sys
from collections.abc import Sequence

from pinwheel.cli import setting_flags
from pinwheel.cli.parser import add_list
from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.text import shorten
from pinwheel.workspace import build_spec, loading, run_flags
from pinwheel.workspace.loading import known_args
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import BuildArguments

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
    setting_flags.add(parser, Settings, ["public_args"])
    add_list(parser, "--matrix", "K=A,B", "a build arg with several values")
    add_list(parser, "--build-context", "NAME=DIR", "a named context, or NAME=docker-image://IMAGE")
    add_list(parser, "--scoped-arg", "NAME", "an ARG to withhold until a step names it")
    add_list(parser, "--onbuild-image", "IMAGE", "a base whose ONBUILD triggers read the context")
    parser.add_argument(
        "--platform",
        action="append",
        help="several with commas; default: $DOCKER_DEFAULT_PLATFORM, or this machine's",
    )
    add_list(parser, "--add-host", "NAME=ADDRESS", "a line for /etc/hosts in each RUN")
    add_list(parser, "--ulimit", "NAME=SOFT:HARD", "a limit of each RUN")
    parser.add_argument("--shm-size", default="", metavar="SIZE", help="of /dev/shm in each RUN")
    parser.add_argument("--cgroup-parent", default="", metavar="GROUP", help="of each RUN")
    # To the commands that test, --network is about the tests.
    spellings = ["--network"] if "--network" not in parser._option_string_actions else []
    parser.add_argument(
        *spellings,
        "--build-network",
        dest="build_network",
        default="",
        metavar="host|none",
        help="the network of each RUN; also --network, except in the commands that test",
    )
    add_list(parser, "--flavor-file", "FILE", "a flavor that no BUILD file lists")
    add_list(parser, "--override-file", "FILE", "a bake or compose file that overrides the first")
    add_list(parser, "--bake-set", "TARGET.KEY=V", "as --set of bake")
    parser.add_argument("--stages", metavar="NAME", help="the file's target, if it has several")
    parser.add_argument(
        "--plain", action="store_true", help="read no pants.toml, BUILD file or pin"
    )


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of a command that builds."""
    add_build_flags(parser)
    add_list(parser, "--compiler-cache", "ID", "a cache mount that travels by the shared store")
    # `publish` has a --keep-going of its own, which does this too.
    own = ["keep_going"] if "--keep-going" not in parser._option_string_actions else []
    setting_flags.add(parser, Settings, (*setting_flags.BUILDING, *own, *setting_flags.NAMING))
    parser.add_argument(
        "--progress",
        choices=("auto", "tty", "plain", "rawjson", "quiet", "none"),
        default="auto",
        help="default: $BUILDKIT_PROGRESS, or live rows on a terminal, or else plain lines",
    )


def projects_of(args: argparse.Namespace, given: BuildArguments | None = None) -> list[Project]:
    """Loads the projects for a command that builds. `given` is by default what the flags give."""
    given = given or given_by(args)
    projects = loading.load_all(given)
    check_projects(given, projects)
    loading.require_known_context(given, projects[0])
    setting_flags.check_store(projects[0].settings, args)
    for assumption in projects[0].assumptions:
        print(f"Note: {assumption}", file=sys.stderr)
    return projects


def selected_nodes(args: argparse.Namespace) -> dict[Project, list[str]]:
    return {
        project: list(dict.fromkeys(root.node for root in project.roots(project.selected_flavors)))
        for project in projects_of(args)
    }


def given_by(args: argparse.Namespace) -> BuildArguments:
    # As in Docker, a name that the environment lacks is not passed.
    pairs = (
        pair if "=" in pair else f"{pair}={os.environ[pair]}"
        for pair in args.build_arg
        if "=" in pair or pair in os.environ
    )
    settings = setting_flags.changes(args, Settings)
    if args.build_network == "host":  # As in buildx, to ask for it is to allow it.
        settings["allow"] = [*settings.get("allow", ()), "network.host"]
    return BuildArguments(
        args.file,
        context=args.context,
        targets=list(filter(None, args.target)),  # A script's unset variable means the default.
        build_args=build_spec.parse_args(pairs),
        contexts=build_spec.parse_args(filter(None, args.build_context)),
        platform=",".join(listed_platforms(filter(None, args.platform or ()))),
        matrix=_matrix(args.matrix),
        scoped_args=args.scoped_arg,
        onbuild_images=args.onbuild_image,
        flavor_files=args.flavor_file,
        name=args.stages or "",
        plain=args.plain,
        compiler_caches=getattr(args, "compiler_cache", ()),
        run_flags=run_flags.normal_flags(
            hosts=args.add_host,
            ulimits=args.ulimit,
            network=args.build_network,
            shm_size=args.shm_size,
            cgroup_parent=args.cgroup_parent,
        ),
        settings=settings,
        more_files=args.override_file,
        bake_overrides=args.bake_set,
    )


def check_projects(given: BuildArguments, projects: Sequence[Project]) -> None:
    _check_build_args(given, projects)
    check_selection(given, projects)


def check_selection(given: BuildArguments, projects: Sequence[Project]) -> None:
    for name in given.settings.keys() & setting_flags.SELECTION:
        for project in (project for project in projects if not project.spec.flavors):
            raise InputError("it has no flavors.", f"leave out --{name}.", project.plan.dockerfile)


def _check_build_args(given: BuildArguments, projects: Sequence[Project]) -> None:
    """Refuses a misspelt build arg, and warns of any other that no ARG declares.

    Docker drops those too, and scripts rely on it to pass one list to many Dockerfiles.
    """
    known = known_args(projects)
    for name in given.matrix.keys() & given.build_args.keys():
        cause = f"{shorten(name)} is in --matrix and has a value of its own too."
        raise InputError(cause, "give it in one place.")
    not_given = {name.upper(): name for name in known - given.build_args.keys()}
    for name in build_spec.undeclared(given.build_args, known):
        cause = f"no ARG declares {shorten(name)}"
        for meant in difflib.get_close_matches(name.upper(), not_given, 1, _LIKENESS_OF_A_TYPO):
            fix = f"did you mean {not_given[meant]}? If not, leave it out."
            raise InputError(f"{cause}.", fix, given.dockerfile)
        print(f"{given.dockerfile}: warning: {cause}, so no step gets it.", file=sys.stderr)


def _matrix(pairs: list[str]) -> dict[str, tuple[str, ...]]:
    matrix: dict[str, tuple[str, ...]] = {}
    for pair in pairs:
        for name, values in build_spec.parse_args([pair]).items():
            listed = (value.strip() for value in values.split(","))
            matrix[name] = tuple(dict.fromkeys((*matrix.get(name, ()), *listed)))
    return matrix
