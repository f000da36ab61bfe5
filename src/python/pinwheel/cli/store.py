"""`pinwheel store`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from pinwheel.cli import build_flags, setting_flags
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import StoreSettings


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "show what the stores hold, and prune what neither this checkout nor a release needs"
    parser = commands.add_parser("store", help=summary, description=summary)
    text = f"{build_flags.FILE}, whose results are spared; default: the repository's"
    parser.add_argument("files", nargs="*", metavar="FILE", help=text)
    setting_flags.add(parser, StoreSettings)
    setting_flags.add(parser, Settings, setting_flags.MACHINE)
    parser.set_defaults(run=_store)


def _store(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.store import store
    from pinwheel.workspace import loading, spec_reader

    root = spec_reader.find_root(Path(args.files[0]).parent if args.files else Path())
    projects = loading.load_repository(root, args.files, {})
    with progress.run_at(root, setting_flags.settings_at(root, args), "quiet") as run:
        tables = run.job("", store, projects, setting_flags.alone(args, StoreSettings))
    sys.stdout.write(tables)
    return 0
