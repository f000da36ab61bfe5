"""Changing one text in a TOML file and no other byte.

Each likely edit is tried, and the one is taken that reads back as just the wanted change.
tomlkit would add a line with LF to a file of CRLF, and only at the end of its table.
"""

from __future__ import annotations

import codecs
import copy
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pinwheel.errors import InputError
from pinwheel.text import decode, encode
from pinwheel.toml_file import Table


def with_text(data: bytes, file: str, path: tuple[str, ...], value: str | None) -> bytes:
    """None removes the text at `path`. A new one goes below the pin's position, else last."""
    before = _values(data, file)
    wanted = table = copy.deepcopy(before)
    *tables, key = path
    for name in tables:
        table = table.setdefault(name, {})
    if table.get(key) == value:
        return data
    text = decode(data, file)
    if value is None:
        del table[key]
        edits = _removals(text, key)
    else:
        edits = (
            _changes(text, key, value) if key in table else _additions(text, path, value, [*table])
        )
        table[key] = value
    mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
    for edit in edits:
        with suppress(InputError):
            if _values(encode(edit), file) == wanted:
                return mark + encode(edit)
    fix = 'write it as name = "text" on a line of its own, and each table under a [header].'
    raise Table.load(data, file, sys.maxsize).error(path[0], f"cannot edit {'.'.join(path)}.", fix)


def _values(data: bytes, file: str) -> dict[str, Any]:
    return Table.load(data, file, sys.maxsize).values


def _pairs(text: str, key: str) -> Iterator[re.Match[str]]:
    value = r"""(?P<value>(?P<quote>"{3}|'{3}|["']).*?(?<!\\)(?P=quote))"""
    return re.finditer(rf"""(?<![\w-])(["']?){re.escape(key)}\1[ \t]*=[ \t]*{value}""", text)


def _line(text: str, pair: re.Match[str]) -> tuple[int, int]:
    """Where the pair's line starts, and where its ending does."""
    rest = re.split(r"\r?\n", text[pair.end() :], maxsplit=1)[0]
    return text.rfind("\n", 0, pair.start()) + 1, pair.end() + len(rest)


def _changes(text: str, key: str, value: str) -> Iterator[str]:
    for pair in _pairs(text, key):
        for spelt in (pair["quote"] + value + pair["quote"], json.dumps(value)):
            yield text[: pair.start("value")] + spelt + text[pair.end() :]


def _removals(text: str, key: str) -> Iterator[str]:
    for pair in _pairs(text, key):
        start, end = _line(text, pair)
        comment = text[pair.end() : end].strip()
        yield text[:start] + (comment + text[end:] if comment else text[end:].partition("\n")[2])


def _additions(text: str, path: tuple[str, ...], value: str, others: list[str]) -> Iterator[str]:
    newline = "\r\n" if "\r\n" in text else "\n"
    new, header = f"{path[-1]} = {json.dumps(value)}", ".".join(path[:-1])
    leading = [key for key in ("commit", "ref", "repo") if key in others]
    if "package" in others:
        leading = [key for key in ("version", "package") if key in others]
    for other in leading or reversed(others):
        for pair in _pairs(text, other):
            start, end = _line(text, pair)
            lead = text[start : pair.start()]  # An indent, or the tables of a dotted key.
            yield text[:end] + newline + lead + new + text[end:]
            dotted = re.split(r"[\s{,]", lead)[-1]
            yield f"{text[: pair.end()]}, {dotted}{new}{text[pair.end() :]}"
    for found in re.finditer(rf"\[\s*{re.escape(header)}\s*\][^\r\n]*", text):
        yield text[: found.end()] + newline + new + text[found.end() :]
    ended = text if text.endswith("\n") else text + newline
    yield ended + newline.join(("", f"[{header}]", new, ""))
