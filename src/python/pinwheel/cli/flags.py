"""The kinds of flag that many commands have. It imports no more than argparse, to start fast."""

from __future__ import annotations

import argparse


def add_list(parser: argparse.ArgumentParser, flag: str, metavar: str, summary: str) -> None:
    parser.add_argument(
        *flag.split(), action="append", default=[], metavar=metavar, help=f"{summary}; repeatable"
    )


def add_format(parser: argparse.ArgumentParser, *names: str) -> None:
    parser.add_argument("--format", choices=names, default=names[0], help=f"default: {names[0]}")
