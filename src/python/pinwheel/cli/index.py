"""`pinwheel index add`, `yank` and `unyank`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cli.parser import add_format

if TYPE_CHECKING:
    from pinwheel.commands.wheel import Change


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "keep a static package index"
    index = commands.add_parser("index", help=summary, description=summary)
    actions = index.add_subparsers(dest="index_command", metavar="COMMAND", required=True)

    def action(name: str, summary: str, wheel: str) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=summary, description=summary)
        parser.add_argument("root", type=Path, metavar="DIR", help="the index's root")
        parser.add_argument("wheels", type=Path, nargs="+", metavar="WHEEL", help=wheel)
        add_format(parser, "text", "json")
        return parser

    add = action("add", "link to wheels from DIR/LOCAL/PROJECT/index.html", "a .whl file")
    add.add_argument(
        "--base-url",
        required=True,
        metavar="URL",
        help="what comes before the file name in a link; may hold {name} and {version}",
    )
    add.add_argument(
        "--served-from",
        type=Path,
        metavar="FOLDER",
        help="the folder that URL serves, which holds the wheels and gets their metadata files",
    )
    add.set_defaults(run=_add)

    listed = "a listed wheel's file name"
    yank = action("yank", "have installers skip wheels unless they are pinned", listed)
    yank.add_argument("--reason", default="", help="shown to whoever still installs one")
    yank.set_defaults(run=_yank)
    action("unyank", "take a yank back", listed).set_defaults(run=_yank, reason=None)


def _add(args: argparse.Namespace) -> int:
    from pinwheel.commands.wheel import add

    return _report(add(args.root, args.wheels, args.base_url, args.served_from), "added", args)


def _yank(args: argparse.Namespace) -> int:
    from pinwheel.commands.wheel import yank

    change = yank(args.root, [wheel.name for wheel in args.wheels], args.reason)
    return _report(change, f"{args.index_command}ed", args)


def _report(change: Change, verb: str, args: argparse.Namespace) -> int:
    for warning in change.warnings:
        print(warning, file=sys.stderr)
    result = {verb: change.changed, "unchanged": change.unchanged}
    if args.format == "json":
        print(json.dumps({**result, "duplicates": change.duplicates, "written": [*change.files]}))
    else:
        for outcome, names in result.items():
            for name in names:
                print(outcome, name)
    return 0
