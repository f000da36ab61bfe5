"""`pinwheel wheel retag` and `pinwheel wheel audit`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from pinwheel.cli.parser import add_format


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "retag or audit a wheel"
    wheel = commands.add_parser("wheel", help=summary, description=summary)
    actions = wheel.add_subparsers(dest="wheel_command", metavar="COMMAND", required=True)

    summary = "set a wheel's local version in its name and its metadata"
    retag = actions.add_parser("retag", help=summary, description=summary)
    retag.add_argument("--local", help="such as rocm1000 (default: from the installed ROCm)")
    retag.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    retag.add_argument(
        "--platform",
        metavar="TAG",
        help="a platform tag, or auto for the lowest manylinux tag that the binaries meet"
        " (default: keep the wheel's)",
    )
    retag.set_defaults(run=_retag)

    summary = "check a wheel's name, RECORD, platform tag and GPU code"
    audit = actions.add_parser("audit", help=summary, description=summary)
    audit.add_argument(
        "--arch",
        action="append",
        default=[],
        help="a GPU architecture that the wheel must have code for, such as gfx942; repeatable",
    )
    audit.set_defaults(run=_audit)

    for parser in (retag, audit):
        parser.add_argument("wheel", type=Path, metavar="WHEEL", help="a .whl file")
        add_format(parser, "text", "json")


def _retag(args: argparse.Namespace) -> int:
    from pinwheel.commands.wheel import retag

    path = retag(args.wheel, args.local, args.out, args.platform)
    print(json.dumps({"wheel": str(path)}) if args.format == "json" else path)
    return 0


def _audit(args: argparse.Namespace) -> int:
    from pinwheel.commands.wheel import audit

    report = audit(args.wheel, args.arch)
    if args.format == "json":
        result = {"wheel": str(args.wheel), "archs": report.archs, "problems": report.problems}
        print(json.dumps(result))
    elif report.problems:
        for problem in report.problems:
            print(f"{args.wheel}: {problem}")
    else:
        print(f"{args.wheel}: ok; GPU code: {', '.join(report.archs) or 'none'}")
    return 1 if report.problems else 0
