"""`pinwheel keys`, `impact` and `graph`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from pinwheel import disk
from pinwheel.cli import planning
from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.comparison import Comparison
from pinwheel.graph.report import FORMATS, Entry, Report, kind_of
from pinwheel.store.history import History
from pinwheel.store.local import Store


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    keys = planning.add_command(commands, "keys", "print the key of each stage that is needed")
    impact = planning.add_command(
        commands, "impact", "say what a change rebuilds, and why (default: --since HEAD)"
    )
    graph = planning.add_command(commands, "graph", "draw the stages, marking what is rebuilt")
    for parser, run, formats in (
        (keys, _keys, ("text", "json")),
        (impact, _impact, tuple(FORMATS)),
        (graph, _graph, ("mermaid", "html", "json")),
    ):
        planning.add_build_flags(parser)
        if parser is not keys:
            planning.add_change_flags(parser)
        planning.add_format(parser, *formats)
        parser.set_defaults(run=run)


def _keys(args: argparse.Namespace) -> int:
    found = planning.compare(args, [], None)
    stages, notes = _stages(found), found.notes(found.new.plan.nodes)
    if args.format == "json":
        print(json.dumps({"stages": stages, "notes": notes}, indent=2))
    else:
        sys.stdout.writelines(f"{stage['key']}  {stage['name']}\n" for stage in stages)
        sys.stderr.writelines(f"Note: {note}\n" for note in notes)
    return 0


def _impact(args: argparse.Namespace) -> int:
    since = "HEAD" if args.since is None and not args.set else args.since
    found = planning.compare(args, args.set, since)
    plan, history = found.new.plan, History(Store(disk.default_cache()), Path(args.file))
    entries = []
    for name, node in plan.nodes.items():
        change = found.changes.get(Ref("stage", name))
        fields = {"stage": node.stage.name, "args": node.labels}
        variant = " ".join(f"{axis}={value}" for axis, value in node.labels.items())
        seconds = history.seconds(name) if change else None
        kind, key = kind_of(node), found.new.key(name)
        entries.append(Entry(node.stage.name, variant, fields, change, seconds, kind, key))
    # Docker takes no number as a target, and builds the last stage when given none.
    jobs = [
        {"target": root.stage if args.target else "", **root.labels}
        for root in plan.roots
        if found.of_root(root)
    ]
    report = Report(entries, jobs, found.notes(plan.nodes), images=len(jobs))
    sys.stdout.write(FORMATS[args.format](report))
    return 0


def _graph(args: argparse.Namespace) -> int:
    from pinwheel.graph import picture

    found = planning.compare(args, args.set, args.since)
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
