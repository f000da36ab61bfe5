"""The parser, and the kinds of flag that many commands have. It imports little, to start fast."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterable
from typing import Any

from pinwheel.engine.flag_values import BOOLEANS


class Parser(argparse.ArgumentParser):
    """Reads flags as Docker does: none by a prefix, and a switch also as `--push=false`.

    argparse makes the parser of each subcommand of this class too.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "allow_abbrev": False})

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        switches = {
            flag: action.dest
            for action in self._actions
            if action.nargs == 0 and action.const is True
            for flag in action.option_strings
        }
        words, last_values = list[str](), dict[str, bool]()
        for word in sys.argv[1:] if args is None else args:
            flag, equals, text = word.partition("=")
            if flag not in switches or "--" in words:
                words.append(word)
                continue
            if equals and text not in BOOLEANS:
                self.error(f"argument {flag}: give true or false, not {text!r}")
            last_values[switches[flag]] = BOOLEANS[text] if equals else True
            if last_values[switches[flag]]:
                words.append(flag)
        parsed, unknown = super().parse_known_args(words, namespace)
        for name, value in last_values.items():
            setattr(parsed, name, value)
        return parsed, unknown


def flags_of(parser: argparse.ArgumentParser, command: str = "") -> list[str]:
    """The flags of a parser and of all its subcommands, or of just this one."""
    found = list(parser._option_string_actions)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            inner = (one for name, one in action.choices.items() if command in ("", name))
            found += (flag for one in inner for flag in flags_of(one))
    return found


def seconds(text: str) -> float:
    """The `type` of a flag that takes a time limit."""
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text) or not float(text):
        raise argparse.ArgumentTypeError("give a number of seconds above 0")
    return float(text)


def add_list(
    parser: argparse.ArgumentParser, flag: str, metavar: str, summary: str, dest: str | None = None
) -> None:
    text = f"{summary}; repeatable"
    parser.add_argument(
        *flag.split(), action="append", default=[], dest=dest, metavar=metavar, help=text
    )


def add_format(parser: argparse.ArgumentParser, *names: str) -> None:
    parser.add_argument("--format", choices=names, default=names[0], help=f"default: {names[0]}")
