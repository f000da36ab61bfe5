"""`pinwheel keys`, `impact`, `graph` and `why`."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pinwheel.cli import build_flags, setting_flags
from pinwheel.cli.parser import add_format, add_list
from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.workspace import loading, selection
from pinwheel.workspace.build_spec import parse_args

if TYPE_CHECKING:
    from pinwheel.commands.impact import Sides


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    keys = build_flags.add_command(commands, "keys", "print the key of each stage that is needed")
    changes = build_flags.add_command(
        commands, "impact", "say what a change rebuilds, and why (default: --since HEAD)"
    )
    graph = build_flags.add_command(commands, "graph", "draw the stages, marking what is rebuilt")
    reasons = build_flags.add_command(commands, "why", "say what differs from the last build")
    for parser, run, formats in (
        (reasons, _why, ("text", "json")),
        (keys, _keys, ("text", "json")),
        (changes, _impact, ("text", "json", "markdown", "github")),
        (graph, _graph, ("mermaid", "html", "json")),
    ):
        build_flags.add_build_flags(parser)
        setting_flags.add(parser, Settings, setting_flags.SELECTION)
        if parser in (changes, graph):
            text = "a new value for a build arg, a pin or a bake file's variable"
            add_list(parser, "--set", "K=V", text)
            parser.add_argument("--since", metavar="REV", help="compare with this git revision")
        add_format(parser, *formats)
        parser.set_defaults(run=run)
    setting_flags.add(changes, Settings, ("shared_store", "shared_store_write", "scratch_store"))
    changes.add_argument("--all", action="store_true", help="count everything as changed")
    text = "with --format github, give waves of jobs for this many runners"
    changes.add_argument("--runners", type=int, metavar="N", help=text)


def compared(args: argparse.Namespace, since: str | None, with_targets: bool = False) -> Sides:
    from pinwheel.commands import impact

    given, values = build_flags.given_by(args), parse_args(getattr(args, "set", ()))
    is_for_jobs = getattr(args, "runners", None) is not None
    check = build_flags.check_projects
    return impact.compare(given, values, since, check, with_targets, is_for_jobs)


def _keys(args: argparse.Namespace) -> int:
    sides = compared(args, None)
    stages, notes = _stages(sides), sides.comparison.notes(sides.new.keyed.plan.nodes)
    if args.format == "json":
        print(json.dumps({"stages": stages, "notes": notes}, indent=2))
    else:
        sys.stdout.writelines(f"{stage['key']}  {stage['name']}\n" for stage in stages)
        sys.stderr.writelines(f"Note: {note}\n" for note in notes)
    return 0


def _impact(args: argparse.Namespace) -> int:
    from pinwheel.commands import impact

    if args.runners is not None:
        from pinwheel.commands.runner_jobs import check_request

        check_request(args.runners, args.format)
    if args.all and args.since is not None:
        raise InputError("--all compares with no revision.", "leave out --since.")
    since = "HEAD" if args.since is None and not (args.set or args.all) else args.since
    sides = compared(args, since, with_targets=True)
    if args.all:
        sides = replace(sides, old=impact.EVERYTHING)
    if args.runners:
        sys.stdout.write(impact.for_runners(sides, args.runners))
        return 0
    report = impact.report(sides, args.format == "markdown" and not args.set)
    sys.stdout.write(impact.FORMATS[args.format](report))
    return 0


def _why(args: argparse.Namespace) -> int:
    from pinwheel.commands.why import why

    given = build_flags.given_by(args)
    projects = loading.load_all(given, as_typed=True)
    build_flags.check_selection(given, projects)
    images = [
        image
        for project in projects
        for image in selection.images_of(project, project.roots(project.selected_flavors))
    ]
    sys.stdout.write(why(images, as_json=args.format == "json"))
    return 0


def _graph(args: argparse.Namespace) -> int:
    from pinwheel.commands.impact import drawn

    sides = compared(args, args.since)
    if args.format == "json":
        rebuilt = {ref.name for ref in sides.comparison.changes}
        stages = [{**stage, "rebuild": stage["name"] in rebuilt} for stage in _stages(sides)]
        print(json.dumps({"stages": stages}, indent=2))
    else:
        sys.stdout.write(drawn(sides.comparison, args.format))
    return 0


def _stages(sides: Sides) -> list[dict[str, Any]]:
    keyed = sides.new.keyed
    return [
        {"name": name, "key": keyed.key(name), "needs": node.dependencies, "args": node.labels}
        for name, node in keyed.plan.nodes.items()
    ]
