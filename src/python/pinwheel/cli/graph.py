"""`pinwheel keys`, `impact`, `graph` and `why`."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

from pinwheel.cli import options, planning
from pinwheel.cli.flags import add_format
from pinwheel.commands import impact, why
from pinwheel.graph.comparison import Comparison
from pinwheel.graph.report import FORMATS
from pinwheel.project import families


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    keys = planning.add_command(commands, "keys", "print the key of each stage that is needed")
    changes = planning.add_command(
        commands, "impact", "say what a change rebuilds, and why (default: --since HEAD)"
    )
    graph = planning.add_command(commands, "graph", "draw the stages, marking what is rebuilt")
    reasons = planning.add_command(commands, "why", "say what differs from the last build")
    options.add_flavors_flag(reasons)
    options.add_arch_flag(reasons)
    for parser, run, formats in (
        (reasons, _why, ("text", "json")),
        (keys, _keys, ("text", "json")),
        (changes, _impact, tuple(FORMATS)),
        (graph, _graph, ("mermaid", "html", "json")),
    ):
        planning.add_build_flags(parser)
        if parser in (changes, graph):
            planning.add_change_flags(parser)
        add_format(parser, *formats)
        parser.set_defaults(run=run)


def _keys(args: argparse.Namespace) -> int:
    _, found = planning.compared(args, [], None)
    stages, notes = _stages(found), found.notes(found.new.plan.nodes)
    if args.format == "json":
        print(json.dumps({"stages": stages, "notes": notes}, indent=2))
    else:
        sys.stdout.writelines(f"{stage['key']}  {stage['name']}\n" for stage in stages)
        sys.stderr.writelines(f"Note: {note}\n" for note in notes)
    return 0


def _impact(args: argparse.Namespace) -> int:
    since = "HEAD" if args.since is None and not args.set else args.since
    report = impact.report_all(*planning.compared(args, args.set, since))
    sys.stdout.write(FORMATS[args.format](report))
    return 0


def _why(args: argparse.Namespace) -> int:
    answers = {}
    for project in families.load_all(planning.given_by(args), as_typed=True):
        answers.update(impact.explain(options.with_selection_flags(project, args)))
    sys.stdout.write((why.as_json if args.format == "json" else why.as_text)(answers))
    return 0


def _graph(args: argparse.Namespace) -> int:
    from pinwheel.graph import picture

    _, found = planning.compared(args, args.set, args.since)
    if args.format == "json":
        rebuilt = {ref.name for ref in found.changes}
        stages = [{**stage, "rebuild": stage["name"] in rebuilt} for stage in _stages(found)]
        print(json.dumps({"stages": stages}, indent=2))
    else:
        sys.stdout.write(picture.drawn(found, args.format))
    return 0


def _stages(found: Comparison) -> list[dict[str, Any]]:
    return [
        {"name": name, "key": found.new.key(name), "needs": node.needs, "args": node.labels}
        for name, node in found.new.plan.nodes.items()
    ]
