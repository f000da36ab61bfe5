"""What the commands that only talk to a registry have in common."""

from __future__ import annotations

import argparse

from pinwheel.cli import setting_flags
from pinwheel.oci.access import Access, check_patience
from pinwheel.settings.build import Settings


def add_command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    setting_flags.add(parser, Settings, ["registry_patience"])
    return parser


def access_of(args: argparse.Namespace) -> Access:
    from pinwheel.engine import discovery

    patience = check_patience(setting_flags.alone(args, Settings).registry_patience)
    return Access(patience, discovery.system().registry_settings)
