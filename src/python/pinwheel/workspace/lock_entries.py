"""The part of a lock file that lists one stage's files, as JSON and back."""

from __future__ import annotations

import calendar
import json
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pinwheel.graph.stage_lock import KINDS, CargoRegistry, Kind, LockedFile, StageLock
from pinwheel.text import shorten

_DATE = "%Y-%m-%dT%H:%M:%SZ"
_SHA256 = "[0-9a-f]{64}"
# These texts become paths, and words in scripts.
_PART = r"(?!\.\.?(?:/|$| ))[\w+~%@=,:!.][\w+~%@=,:!.-]*"
_PATH = rf"{_PART}(?:/{_PART})*"
# These become no more than the end of a URL.
_URL_PART = r"(?!\.\.?(?:/|$))[^\0-\x1f/]+"
_URL_PATH = rf"{_URL_PART}(?:/{_URL_PART})*"
_NAMES: Mapping[Kind, str] = {
    "deb": _URL_PATH,
    "pypi": rf"(?=[^-]+-[^-]){_PART}\.(?:whl|tar\.\w+|tgz|zip)",
    "conda": rf"{_PATH}/{_PART}/(?=.+-.+-){_PART}\.(?:conda|tar\.bz2)",
    "cargo": rf"{_PART}\.crate|config\.json",
    "go": rf"{_PATH}/@v/{_PART}\.(?:info|mod|zip)",
    "url": rf"[0-9a-f]{{16}}(?:/{_URL_PATH})?",
}
_FLAGS = ("reuses_lists", "leaves_lists", "uses_uv")


def to_json(lock: StageLock) -> dict[str, Any]:
    """One line for each file, once it is indented."""
    files: dict[str, Any] = {}
    for file in lock.files:
        listed = files.setdefault(file.kind, {})
        listed = listed.setdefault(file.suite, {}) if file.kind == "deb" else listed
        listed[file.path] = [file.sha256, *file.own_release] if file.own_release else file.sha256
    entries = {f.path: OneLine(f.entry) for f in lock.of_kind("conda")}
    whole = {
        **files,
        "addresses": {kind: list(hashes) for kind, hashes in lock.addresses.items()},
        "cargo_registry": lock.cargo
        and {
            **vars(lock.cargo),
            "index": {crate: OneLine(line) for crate, line in lock.cargo.index.items()},
        },
        "conda_address": lock.conda_address,
        "conda_index": entries,
        "conda_unused": list(lock.conda_unused),
        "date": _date_text(lock.date),
        "downloaders": list(lock.downloaders),
        "earlier_dates": list(map(_date_text, lock.earlier_dates)),
        "platform": lock.platform,
        "requests": lock.requests,
        "sources": lock.sources,
        "steps": list(lock.steps),
        "suites": {name: OneLine(fields) for name, fields in lock.suites.items()},
        **{name: getattr(lock, name) for name in _FLAGS},
    }
    return {name: value for name, value in whole.items() if value}


class OneLine(dict[str, Any]):
    """An object that `indented` does not spread over lines."""


def indented(value: object, margin: str = "") -> str:
    if not isinstance(value, Mapping) or isinstance(value, OneLine) or not value:
        return json.dumps(value, sort_keys=True)
    inner = f"{margin}  "
    lines = (f"{inner}{json.dumps(key)}: {indented(value[key], inner)}" for key in sorted(value))
    return "{\n" + ",\n".join(lines) + f"\n{margin}}}"


def from_json(data: Any) -> StageLock:
    """Raises ValueError, with a text for people, if it is not what `to_json` could give."""
    try:
        files = [
            _file("deb", path, value, _checked(suite, rf"{_PATH}(?: {_PATH})?", "suite"))
            for suite, listed in data.get("deb", {}).items()
            for path, value in listed.items()
        ]
        files += [_file(kind, *item) for kind in KINDS[1:] for item in data.get(kind, {}).items()]
        files = [
            replace(one, entry=dict(data["conda_index"][one.path])) if one.kind == "conda" else one
            for one in files
        ]
        suites = {
            _checked(suite, _PATH, "suite"): {
                _checked(name, r"\w+", "field"): _checked(text, r"[^\r\n\0]*", "line")
                for name, text in fields.items()
            }
            for suite, fields in data.get("suites", {}).items()
        }
        unused = [
            _checked(one, rf"{_PATH}/{_PART}", "channel") for one in data.get("conda_unused", ())
        ]
        address = _SHA256 if data.get("conda") or unused else ""
        return StageLock(
            date=_date(data["date"]),
            earlier_dates=tuple(map(_date, data.get("earlier_dates", ()))),
            platform=_checked(data["platform"], _PATH, "platform"),
            files=ordered(files),
            suites=suites,
            addresses={
                kind: tuple(_checked(one, _SHA256, "SHA-256") for one in hashes)
                for kind, hashes in data.get("addresses", {}).items()
            },
            conda_address=_checked(data.get("conda_address", ""), address, "conda_address"),
            conda_unused=tuple(unused),
            reuses_lists=bool(data.get("reuses_lists")),
            leaves_lists=bool(data.get("leaves_lists")),
            uses_uv=bool(data.get("uses_uv")),
            cargo=_cargo_registry(data["cargo_registry"]) if _uses_cargo(data) else None,
            downloaders=tuple(
                _checked(one, "curl|wget", "downloader") for one in data.get("downloaders", ())
            ),
            steps=tuple(_checked(one, "[0-9a-f]+", "hash") for one in data.get("steps", ())),
            sources=str(data.get("sources", "")),
            requests=str(data.get("requests", "")),
        )
    except KeyError as error:
        raise ValueError(f"{shorten(str(error))} is missing") from None
    except (AttributeError, TypeError):
        raise ValueError("a value is of the wrong type") from None


def _file(kind: Kind, path: str, value: Any, suite: str = "") -> LockedFile:
    sha256, *release = [value] if isinstance(value, str) else value
    _checked(path, _NAMES[kind], f"path of a {kind} file")
    _checked(sha256, _SHA256, f"SHA-256 for {shorten(path.rpartition('/')[2])}")
    file = LockedFile(kind, path, sha256, suite)
    words = (_checked(word, _PART, "name or version") for word in release)
    return file.of_release(*words) if release else file


def _uses_cargo(data: Any) -> bool:
    return "cargo" in data or "cargo_registry" in data


def _cargo_registry(data: Any) -> CargoRegistry:
    return CargoRegistry(
        _checked(data["address"], _SHA256, "SHA-256"),
        _checked(data["folder_hash"], "[0-9a-f]+", "hash"),
        {
            _checked(crate, rf"[\w-]+ {_PART}", "crate"): dict(line)
            for crate, line in data["index"].items()
        },
    )


def ordered(files: list[LockedFile]) -> tuple[LockedFile, ...]:
    return tuple(sorted(set(files), key=lambda f: (KINDS.index(f.kind), f.suite, f.path)))


def _date_text(date: int) -> str:
    return time.strftime(_DATE, time.gmtime(date))


def _date(text: str) -> int:
    return calendar.timegm(time.strptime(text, _DATE))


def _checked(text: str, pattern: str, what: str) -> str:
    if len(text) > 1000 or not re.fullmatch(pattern, text, re.ASCII):
        raise ValueError(f"{shorten(repr(text), 120)} is no {what}")
    return text
