"""Pins as JSON, and as lines for a shell."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.release.provenance.privacy import without_credentials
from pinwheel.text import shorten

Record = Mapping[str, Any]

FIELDS = ("repo", "url", "package", "ref", "version", "commit", "sha256", "source")
LISTS = ("contains", "cherry_picks", "reverts")

# A record from a registry is unsigned, so it must not get to set PATH or PROMPT_COMMAND.
_OF_A_SOURCE = re.compile(
    r"(?!\d)(\w+_)?(REPO|REPOSITORY|URL|PACKAGE|REF|BRANCH|TAG|VERSION|VER|COMMIT|REV|REVISION"
    r"|SHA|SHA256|HASH|CHECKSUM)(_\w+)?",
    re.ASCII | re.IGNORECASE,
)


def record(pin: Pin) -> dict[str, Any]:
    """A pin in the words of `pin.toml`. An unlocked pin has no commit, and nor has a checkout."""
    fields = {"version": pin.version, **pin.shown.fields}
    optional = {"wheel": pin.wheel, "cherry_picks": [*pin.cherry_picks], "reverts": [*pin.reverts]}
    optional["contains"] = [*pin.contains]
    optional["source"] = pin.checkout
    folder = posixpath.dirname(pin.file)
    return {
        "name": pin.name,
        "kind": pin.kind,
        **{name: without_credentials(value) for name, value in fields.items() if value},
        **{name: value for name, value in optional.items() if value},
        "args": dict(sorted(pin.args.items())),
        "patches": [
            {"path": posixpath.join(folder, path), "sha256": hashlib.sha256(data).hexdigest()}
            for path, data in pin.patches
        ],
    }


def is_record(pin: Any) -> bool:
    """Whether a value from a registry has the form of a pin's record."""
    try:
        texts = [pin["name"], *pin["args"].values(), *(pin.get(name, "") for name in FIELDS)]
        texts += (one for name in LISTS for one in pin.get(name, ()))
    except (KeyError, TypeError, AttributeError):
        return False
    return all(isinstance(text, str) for text in texts)


def own_name(pin: Record) -> str:
    """A pin's name without the flavor that overrides it."""
    return str(pin["name"]).partition("/")[0]


def position(pin: Record) -> str:
    """A pin's commit, or else its version or checksum."""
    return str(next(filter(None, map(pin.get, ("commit", "version", "sha256", "ref"))), ""))


def as_json(pins: Sequence[Pin]) -> str:
    return json.dumps({"pins": _records(pins)}, indent=2) + "\n"


def as_env(pins: Sequence[Pin]) -> str:
    return env_lines(_records(pins))


def env_lines(records: Sequence[Record]) -> str:
    """Where flavors disagree on a variable, each flavor's own gets its name as a suffix."""
    rows = [(pin["name"], *pair) for pin in records for pair in _variables(pin)]
    lines: dict[str, str] = {}
    for owner, name, value in rows:
        flavor = owner.partition("/")[2]
        if flavor and any(row[1] == name and row[2] != value for row in rows):
            name = _identifier(f"{name}_{flavor}")
        if lines.setdefault(name, value) != value:
            cause = f"the pins give {shorten(name)} two values."
            raise InputError(cause, "list fewer of them, or ask for JSON.")
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in lines.items())


def _records(pins: Sequence[Pin]) -> list[Record]:
    distinct = {json.dumps(found): found for found in map(record, pins)}
    return sorted(distinct.values(), key=lambda found: found["name"])


def _variables(pin: Record) -> Iterator[tuple[str, str]]:
    for field in filter(pin.get, FIELDS):
        name = pin["args"].get(field, "")
        if not _OF_A_SOURCE.fullmatch(name):
            name = _identifier(f"{pin['name'].partition('/')[0]}_{field}")
        yield name, pin[field]


def _identifier(text: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", text.upper(), flags=re.ASCII)
