"""BuildKit's own test data for the format (Apache-2.0, by the BuildKit authors).

It is not in this repository. DOCKERFILE_FORMAT_DATA names a folder with `testfiles` and
`testfiles-negative` from frontend/dockerfile/parser, and `envVarTest` and `wordsTest` from shell.
Without it, tests/integration/test_syntax.py still holds the parser against BuildKit itself.
"""

import json
import os
from pathlib import Path

import pytest

from pinwheel.dockerfile import syntax, words
from pinwheel.errors import InputError
from pinwheel.text import decode

DATA = Path(os.environ.get("DOCKERFILE_FORMAT_DATA", "/nonexistent"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="DOCKERFILE_FORMAT_DATA names no folder")


def dump(instruction):
    def quoted(texts):
        found = " ".join(json.dumps(text, ensure_ascii=False) for text in texts)
        return found.replace("\\u0000", "\\x00")  # As Go writes it.

    flags = f"[{quoted(instruction.flags)}]" if instruction.flags else ""
    rest = dump(instruction.trigger) if instruction.trigger else quoted(instruction.args)
    return f"({' '.join(filter(None, [instruction.keyword.lower(), flags, rest]))})"


def parse(folder):
    return syntax.parse(decode((folder / "Dockerfile").read_bytes(), "f"), "f")


def outcome(function, *args):
    try:
        return function(*args)
    except words.WordError:
        return "error"


def test_every_file_parses_as_in_buildkit():
    folders = sorted(DATA.glob("testfiles/*"))
    found = {path.name: [dump(item) for item in parse(path).instructions] for path in folders}
    assert len(found) > 30
    assert found == {path.name: (path / "result").read_text().splitlines() for path in folders}


def test_every_bad_file_is_refused():
    folders = list(DATA.glob("testfiles-negative/*"))
    assert folders
    for folder in folders:
        with pytest.raises(InputError):
            parse(folder)


def test_words_expand_as_in_buildkit():
    env = {"PWD": "/home", "SHELL": "bash", "KOREAN": "한국어", "NULL": ""}
    lines = (DATA / "envVarTest").read_text().splitlines()
    rows = [
        [cell.strip() for cell in line.split("|")] for line in lines if line[:2] in ("A|", "U|")
    ]
    assert len(rows) > 200
    assert [[row[0], row[1], outcome(words.expand, row[1], env.get)] for row in rows] == rows


def test_words_split_as_in_buildkit():
    env, checked = {}, 0
    for line in (DATA / "wordsTest").read_text().splitlines():
        if line.startswith("ENV "):
            env.update([line[4:].split("=", 1)])
        elif not line.startswith("#"):
            text, expected = line.split("|")
            found = outcome(words.split, text.strip(), env.get)
            assert (found if found == "error" else ",".join(found)) == expected.lstrip(" "), line
            checked += 1
    assert checked > 20
