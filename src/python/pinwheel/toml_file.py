"""A TOML file that a person wrote: every complaint has a line, and an edit keeps the layout."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Iterable
from typing import Any

from pinwheel.errors import InputError, suggest
from pinwheel.text import decode, encode, shorten

MAX_BYTES = 256 * 1024  # The TOML parser takes seconds for each MiB.


class Table:
    def __init__(
        self,
        file: str,
        lines: list[str],
        values: dict[str, Any],
        start: int = 0,
        path: tuple[str, ...] = (),
    ) -> None:
        self.file, self.values, self.path = file, values, path
        self._lines, self._start = lines, start

    @classmethod
    def load(cls, data: bytes, file: str, newest_format: int) -> Table:
        import tomlkit  # Slow to import, and only planning needs it.
        from tomlkit.exceptions import TOMLKitError

        if len(data) > MAX_BYTES:
            cause = f"the file is larger than the limit of {MAX_BYTES >> 10} KiB."
            raise InputError(cause, "check that this is the right file.", file)
        text = decode(data, file).replace("\r\n", "\n")
        lines = text.split("\n")
        try:
            values = tomlkit.parse(text).unwrap()
        except (TOMLKitError, RecursionError) as error:
            cause = re.sub(r" at line \d+ col \d+$", "", str(error)).rstrip(".")
            fix = 'write name = "text", with straight double quotes and each name once.'
            line = min(getattr(error, "line", 1), len(lines))
            raise InputError(f"not valid TOML: {shorten(cause, 120)}.", fix, file, line) from None
        table = cls(file, lines, values)
        found = values.pop("format", 1)
        if type(found) is not int:
            fix = f"write format = {newest_format}, unquoted."
            raise table.error("format", "format is not a whole number.", fix)
        if not 1 <= found <= newest_format:
            fix = f"upgrade Pinwheel, or write format = {newest_format}."
            raise table.error("format", f"this Pinwheel does not know format {found!r}.", fix)
        return table

    def line(self, key: str) -> int:
        pattern = re.compile(rf"""(^|[\[.{{,])\s*["']?{re.escape(key)}["']?\s*[=\].]""")
        for number, line in enumerate(self._lines[self._start :], self._start + 1):
            if pattern.search(line.partition("#")[0]):
                return number
        return self._start + 1

    def error(self, key: str, cause: str, fix: str) -> InputError:
        return InputError(cause, fix, self.file, self.line(key))

    def allow(self, keys: Iterable[str]) -> None:
        known = list(keys)
        for key in self.values:
            if key not in known:
                raise self.error(key, f"{shorten(key)} is not a setting here.", suggest(key, known))

    def text(self, key: str, default: str = "", pattern: str = "", what: str = "") -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str):
            raise self.error(key, f"{shorten(key)} is not text.", "put its value in double quotes.")
        if pattern and not re.fullmatch(pattern, value.strip()):
            found = f"is {shorten(value)!r}" if value else "is missing"
            raise self.error(key, f"{shorten(key)} {found}.", f"give {what}.")
        return value.strip() if pattern else value

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, f"{key} is not a switch.", "write true or false, unquoted.")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.error(key, f"{key} is not a list of texts.", f'write {key} = ["a", "b"].')
        return tuple(value)

    def table(self, key: str) -> Table:
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            fix = f"write [{shorten(key)}] on a line, and name = value lines below it."
            raise self.error(key, f"{shorten(key)} is not a table.", fix)
        path = (*self.path, key)
        return Table(
            self.file, self._lines, value, (self._header(path) or self.line(key)) - 1, path
        )

    def _header(self, path: tuple[str, ...]) -> int:
        """The line of `[a.b]`, or of the first table inside it. 0 if there is neither."""
        names = r"\s*\.\s*".join(rf"""["']?{re.escape(name)}["']?""" for name in path)
        for ending in (r"\]", r"\."):
            for number, line in enumerate(self._lines, 1):
                if re.match(rf"\s*\[\s*{names}\s*{ending}", line):
                    return number
        return 0


def with_text(data: bytes, file: str, path: tuple[str, ...], value: str | None) -> bytes:
    """The file with the text at `path` set, or with None removed."""
    import tomlkit

    before = Table.load(data, file, sys.maxsize)
    *tables, key = path
    wanted = before.values
    for name in tables:
        wanted = wanted.setdefault(name, {})
    if wanted.get(key) == value:
        return data

    text = decode(data, file)
    document = tomlkit.parse(text)
    table: Any = document
    for name in tables:
        table = table.setdefault(name, {})
    if value is None:
        _remove(table, key)
        del wanted[key]
    else:
        _set(table, key, value)
        wanted[key] = value
    edited = document.as_string()
    if "\r\n" in text:  # tomlkit ends a new line with LF.
        edited = re.sub(r"\r?\n", "\r\n", edited)
    # Among dotted keys, tomlkit can put a new one into another table.
    if Table.load(encode(edited), file, sys.maxsize).values != before.values:
        fix = 'write it as name = "text" on a line of its own, and each table under a [header].'
        raise before.error(path[0], f"cannot edit {'.'.join(path)}.", fix)
    return (codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b"") + encode(edited)


def _set(table: Any, key: str, value: str) -> None:
    import tomlkit
    from tomlkit.items import String

    old, lines = table.get(key), _lines_of(table)
    is_literal = isinstance(old, String) and old.type.is_literal() and "'" not in value
    new = tomlkit.string(value, literal=is_literal)
    texts = [index for index, (_, item) in enumerate(lines) if isinstance(item, String)]
    if old is not None or not texts:
        table[key] = new
        return
    # tomlkit would put it below the comment that heads the next table.
    above = lines[texts[-1]][1].trivia
    new.trivia.indent, new.trivia.trail, above.trail = above.indent, above.trail, "\n"
    lines.insert(texts[-1] + 1, (tomlkit.key(key), new))


def _remove(table: Any, key: str) -> None:
    from tomlkit.items import Comment

    lines = _lines_of(table)
    for index, (name, item) in enumerate(lines):
        if name is not None and name.key == key and item.trivia.comment:
            lines[index] = (None, Comment(item.trivia))
            return
    del table[key]


def _lines_of(table: Any) -> list[tuple[Any, Any]]:
    """The keys and items of a table in the file's order. An inline table has no lines."""
    from tomlkit import TOMLDocument, items

    if isinstance(table, TOMLDocument):
        return table.body
    return table.value.body if isinstance(table, items.Table) else []
