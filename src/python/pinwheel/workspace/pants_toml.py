"""Reads settings from pants.toml, so that the command has the defaults that Pants has."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.settings.declarations import Group, Setting, settings_in
from pinwheel.sources.context.view import DISK, View
from pinwheel.toml_file import Table

PANTS_FILE = "pants.toml"
_PLACEHOLDER = re.compile(r"%\(([\w.]+)\)s")


class PantsToml:
    """The pants.toml of a root. Where there is none, every setting has its default."""

    def __init__(self, root: Path, view: View = DISK) -> None:
        self._root, self._file = root, Table(PANTS_FILE, [], {})
        if view.is_file(root / PANTS_FILE):
            self._file = Table.load(view.read(root / PANTS_FILE, PANTS_FILE), PANTS_FILE, 1)

    def settings(self) -> Settings:
        """The settings of `[pinwheel]`."""
        return replace(self.group(Settings), indexes=self.texts("python-repos", "indexes"))

    def group(self, kind: type[Group]) -> Group:
        table = self._file.table(kind.SCOPE)
        given = (one for one in settings_in(kind).values() if one.name in table.values)
        read = (one for one in given if one.in_pants and one.in_command)
        return kind(**{one.name: self._value(kind.SCOPE, one) for one in read})

    def value(self, kind: type[Group], name: str) -> Any:
        """The value of one setting."""
        setting = settings_in(kind)[name]
        is_given = name in self._file.table(kind.SCOPE).values
        return self._value(kind.SCOPE, setting) if is_given else setting.default

    def texts(self, scope: str, name: str, default: Sequence[str] = ()) -> tuple[str, ...]:
        """The value of a list option. An entry of `secrets` or `extra_env_vars` that names an
        unset variable is left out, since a launcher script may be what sets it."""
        table = self._file.table(scope)
        if not isinstance(table.values.get(name), dict):
            listed = table.texts(name) if name in table.values else default
        else:  # As in `pins.add = [...]`.
            edit = table.table(name)
            added, removed = edit.texts("add"), edit.texts("remove")
            listed = [text for text in (*default, *added) if text not in removed]
        if name in ("secrets", "extra_env_vars"):
            known = self._placeholders().keys()
            listed = [text for text in listed if known >= set(_PLACEHOLDER.findall(text))]
        return tuple(map(self._filled, listed))

    def number(self, scope: str, name: str) -> float | None:
        table = self._file.table(scope)
        value = table.values.get(name)
        if value is not None and type(value) not in (int, float):
            raise table.error(name, f"{name} is no number.", "write it without quotes.")
        return value

    def _value(self, scope: str, setting: Setting) -> Any:
        table, name, default = self._file.table(scope), setting.name, setting.default
        if name == "args":  # Pants splits these as a shell does.
            is_text = isinstance(table.values[name], str)
            texts = [self._filled(table.text(name))] if is_text else self.texts(scope, name)
            return tuple(word for text in texts for word in shlex.split(text))
        if setting.is_list:
            return self.texts(scope, name, default)
        if isinstance(default, bool):
            return table.flag(name, default)
        if isinstance(default, float):
            return self.number(scope, name)
        if isinstance(default, dict):
            pairs = table.table(name).values.items()
            return {key: self._filled(v) if isinstance(v, str) else v for key, v in pairs}
        text = self._filled(table.text(name))
        if isinstance(default, Path):
            return self._root / os.path.expanduser(text) if text else default
        if setting.choices and text not in setting.choices:
            fix = f"write {' or '.join(setting.choices)}."
            raise table.error(name, f"{name} cannot be {text!r}.", fix)
        return text

    def _placeholders(self) -> dict[str, Any]:
        known = {"buildroot": str(self._root), "homedir": str(Path.home())}
        variables = {f"env.{name}": value for name, value in os.environ.items()}
        return {**known, **self._file.table("DEFAULT").values, **variables}

    def _filled(self, text: str, outer_names: Sequence[str] = ()) -> str:
        def value(match: re.Match[str]) -> str:
            name, known = match[1], self._placeholders()
            if name not in known or name in outer_names:
                cause = f"{match[0]} has no value."
                raise InputError(cause, "set it, or give --plain.", PANTS_FILE)
            found = str(known[name])
            return found if name.startswith("env.") else self._filled(found, [*outer_names, name])

        return _PLACEHOLDER.sub(value, text)
