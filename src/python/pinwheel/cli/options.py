"""The flags that say how to build, and never what. Their defaults are those of pants.toml."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from pinwheel.cli import planning
from pinwheel.cli.flags import add_list
from pinwheel.errors import InputError
from pinwheel.oci.access import PATIENCE_SECONDS, Access, check_patience
from pinwheel.project import families
from pinwheel.project.options import COMPILER_CACHE_SIZE, COMPRESSIONS, Options, archive_place
from pinwheel.project.project import Project


def add_flavors_flag(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--flavors", "NAMES", "separated by commas, or all")


def add_arch_flag(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--arch", "NAMES", "architectures of the flavors, separated by commas, or all")


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add_flavors_flag(parser)
    add_list(parser, "--index-url", "URL", "a Python index (default: the one that pip uses)")


def add_patience_flag(parser: argparse.ArgumentParser) -> None:
    text = f"how long to wait for a registry that is down or busy; default: {PATIENCE_SECONDS:g}"
    parser.add_argument("--registry-patience", type=float, metavar="SECONDS", help=text)


def add_registry_command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    add_patience_flag(parser)
    return parser


def access_of(args: argparse.Namespace) -> Access:
    from pinwheel.engine import discovery

    patience = PATIENCE_SECONDS if args.registry_patience is None else args.registry_patience
    return Access(check_patience(patience), discovery.system().registry_settings)


def add_machine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shared-store", metavar="REPOSITORY", help="where the team's results are")
    # A default of None tells a switch that is absent from `=false`, which overrides pants.toml.
    parser.add_argument(
        "--shared-store-write", action="store_true", default=None, help="put results there too"
    )
    parser.add_argument("--engine", choices=("auto", "system", "private"), help="default: auto")
    parser.add_argument("--builder", metavar="NAME", help="of buildx; default: $BUILDX_BUILDER")
    add_patience_flag(parser)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser)
    add_arch_flag(parser)
    add_list(parser, "--refresh", "NAME", "a stage to run, or a base to pull, again")
    parser.add_argument("--no-cache", action="store_true", help="run every step again")
    add_list(parser, "--secret", "SPEC", "as in docker build")
    add_list(parser, "--ssh", "SPEC", "as in docker build")
    add_list(parser, "--allow", "ENTITLEMENT", "network.host, security.insecure or device")
    add_list(parser, "--package-source", "KIND=URL", "where deb, pypi or conda files are sought")
    parser.add_argument("--archive", default="", metavar="PLACE", help="what `archive` wrote")
    parser.add_argument(
        "--offline", action="store_true", default=None, help="give no step the network"
    )
    add_list(parser, "--source", "PIN=DIR", "a working checkout in place of a pin")
    add_list(parser, "--compiler-cache", "ID", "a cache mount that travels by the shared store")
    text = f"the most that the store keeps of each stage's; default: {COMPILER_CACHE_SIZE}"
    parser.add_argument("--compiler-cache-size", metavar="SIZE", help=text)
    text = f"of the layers of images that are tagged or pushed; default: {COMPRESSIONS[0]}"
    parser.add_argument("--compression", choices=COMPRESSIONS, help=text)
    parser.add_argument("--shell-on-failure", action="store_true", help="open the step that failed")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write the jobs, for Perfetto")
    add_machine_flags(parser)
    parser.add_argument(
        "-j", "--jobs", type=_positive, metavar="N", help="default: one for each core"
    )
    parser.add_argument(
        "--progress",
        choices=("auto", "tty", "plain", "quiet"),
        default="auto",
        help="default: live rows on a terminal, else plain lines",
    )


def with_source_flags(options: Options, args: argparse.Namespace) -> Options:
    flavors = ",".join(args.flavors) or options.flavors
    return replace(options, flavors=flavors, indexes=args.index_url or options.indexes)


def with_machine_flags(options: Options, args: argparse.Namespace) -> Options:
    patience = args.registry_patience
    options = replace(
        options,
        shared_store=options.shared_store if args.shared_store is None else args.shared_store,
        shared_store_write=_switch(args.shared_store_write, options.shared_store_write),
        engine=args.engine or options.engine,
        builder=args.builder or os.environ.get("BUILDX_BUILDER", ""),
        registry_patience=options.registry_patience if patience is None else patience,
    )
    if args.shared_store_write and not options.shared_store:
        raise InputError("there is no shared store to write.", "give --shared-store.")
    return options


def with_selection_flags(project: Project, args: argparse.Namespace) -> Project:
    """With --flavors and --arch."""
    for flag, given in (("--flavors", args.flavors), ("--arch", args.arch)):
        if given and not project.recipe.flavors:
            raise InputError("it has no flavors.", f"leave out {flag}.", project.plan.dockerfile)
    options = replace(
        project.options,
        flavors=",".join(args.flavors) or project.options.flavors,
        arch=",".join(args.arch) or project.options.arch,
    )
    return replace(project, options=options)


def with_run_flags(project: Project, args: argparse.Namespace) -> Project:
    project = with_selection_flags(project, args)
    options = with_machine_flags(with_source_flags(project.options, args), args)
    options = replace(
        options,
        refresh=args.refresh,
        no_cache=args.no_cache,
        secrets=(*options.secrets, *args.secret),
        ssh=(*options.ssh, *args.ssh),
        allow=(*options.allow, *_entitlements(args.allow)),
        jobs=args.jobs or 0,
        offline=_switch(args.offline, options.offline),
        archive=archive_place(args.archive, Path()) or options.archive,
        package_sources=(*args.package_source, *options.package_sources),
        compiler_cache_size=args.compiler_cache_size or options.compiler_cache_size,
        compression=args.compression or options.compression,
        shell_on_failure=args.shell_on_failure,
    )
    return replace(project, options=options)


def projects_of(args: argparse.Namespace) -> list[Project]:
    given = planning.given_by(args)
    projects = families.load_all(given)
    planning.check_build_args(given, *projects)
    families.require_known_context(given, projects[0])
    for assumption in projects[0].assumptions:
        print(f"Note: {assumption}", file=sys.stderr)
    return [with_run_flags(project, args) for project in projects]


def project_of(args: argparse.Namespace) -> Project:
    return families.only_one(projects_of(args), args.file)


def _switch(given: bool | None, default: bool) -> bool:
    return default if given is None else given


def _entitlements(texts: list[str]) -> list[str]:
    """Commas separate them, except in `device=NAME,alias=OTHER`."""
    return [name for text in texts for name in ([text] if "=" in text else text.split(","))]


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number of 1 or more")
    return int(text)
