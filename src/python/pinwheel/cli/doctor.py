"""`pinwheel doctor`."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from pinwheel.cli import setting_flags
from pinwheel.cli.parser import add_format, add_list
from pinwheel.settings.build import Settings


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "check the engine, the builders, the disk and each registry, and give the fixes"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    add_list(parser, "--registry", "HOST", "one more to check, beside those of the repository")
    setting_flags.add(parser, Settings, setting_flags.MACHINE)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_doctor)


def _doctor(args: argparse.Namespace) -> int:
    from pinwheel.commands.doctor import examine
    from pinwheel.workspace.spec_reader import find_root

    root = find_root(Path.cwd())
    checks = examine(root, setting_flags.settings_at(root, args), args.registry)
    if args.format == "json":
        print(json.dumps({"checks": [asdict(check) for check in checks]}, indent=2))
    for check in checks if args.format == "text" else ():
        print(f"{check.state:<8}{check.subject}: {check.found}")
        if check.fix:
            print(f"{'':<8}Fix: {check.fix}")
    return int(any(check.state == "failed" for check in checks))
