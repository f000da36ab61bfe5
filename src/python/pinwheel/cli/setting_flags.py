"""The flags of settings, which are made from their declarations."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.settings.declarations import Group, Setting, SettingGroup, settings_in, with_changes
from pinwheel.workspace.pants_toml import PantsToml

SELECTION = ("flavors", "arch")
MACHINE = (
    "shared_store",
    "shared_store_write",
    "scratch_store",
    "engine",
    "builder",
    "registry_patience",
)
NAMING = ("version", "nightly", "registries")
BUILDING = (
    *(*SELECTION, "indexes", "refresh", "cache", "secrets", "ssh", "allow", "package_sources"),
    *("archive", "offline", "source", "compiler_cache_size", "compression", "shell_on_failure"),
    *("unlocked_fallback", "trace", *MACHINE, "store_size", "jobs"),
    *("builder_cores", "builder_memory"),
)


def add(
    parser: argparse.ArgumentParser, group: type[SettingGroup], names: Iterable[str] | None = None
) -> None:
    """Adds the flags of these settings, or of all of the group's."""
    known = settings_in(group)
    for setting in (known[name] for name in (known if names is None else names)):
        if setting.flags:
            # A default of None tells a flag that is absent from one that overrides pants.toml.
            dest = f"{group.SCOPE}.{setting.name}"
            parser.add_argument(*setting.flags, dest=dest, default=None, **_described(setting))


def _described(setting: Setting) -> dict[str, Any]:
    text, default = setting.help.replace("%", "%%"), setting.default
    if isinstance(default, bool):
        return {"action": "store_true", "help": f"Turns off: {text}" if default else text}
    if setting.is_list or setting.name in SELECTION:
        text += " Repeatable."
    elif default:
        text += f" Default: {default}.".replace("%", "%%")
    kinds = {int: _positive, float: float}
    return {
        "action": "append" if setting.is_list or setting.name in SELECTION else "store",
        "type": setting.from_flag or kinds.get(type(default), str),
        "choices": setting.choices or None,
        "metavar": setting.metavar or None,
        "help": text,
    }


def changes(args: argparse.Namespace, group: type[SettingGroup]) -> dict[str, Any]:
    """The values, by name, of the group's settings for which a flag was given."""
    found: dict[str, Any] = {}
    for name, setting in settings_in(group).items():
        if (value := getattr(args, f"{group.SCOPE}.{name}", None)) is None:
            continue
        if name in SELECTION:
            value = ",".join(value)
        elif name == "args":
            value = [word for text in value for word in _words(text)]
        found[name] = not value if setting.default is True else value
    if hasattr(args, f"{group.SCOPE}.builder") and not found.get("builder"):
        found["builder"] = os.environ.get("BUILDX_BUILDER", "")
    return found


def alone(args: argparse.Namespace, group: type[Group]) -> Group:
    """The group as its flags alone give it."""
    return with_changes(group(), changes(args, group))


def settings_at(root: Path, args: argparse.Namespace) -> Settings:
    """The settings of a command that reads no Dockerfile."""
    settings = with_changes(PantsToml(root).settings(), changes(args, Settings))
    check_store(settings, args)
    return settings


def check_store(settings: Settings, args: argparse.Namespace) -> None:
    if changes(args, Settings).get("shared_store_write") and not settings.shared_store:
        raise InputError("there is no shared store to write.", "give --shared-store.")


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot split {text!r}: {error}.", "quote it as for a shell.") from None


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number of 1 or more")
    return int(text)


def add_registry_command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    """Adds a command that only talks to a registry."""
    parser = commands.add_parser(name, help=summary, description=summary)
    add(parser, Settings, ["registry_patience"])
    return parser
