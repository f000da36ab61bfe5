"""Reading `pin.toml`, and overriding what it says."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace

from pinwheel.errors import suggest
from pinwheel.graph.nodes import PIN_FIELDS, Pin
from pinwheel.text import shorten
from pinwheel.toml_file import Table

PIN_FORMAT = 1
PATCH_FOLDER = "patches"

_COMMIT = "[0-9a-fA-F]{40}"
_LOCATION = r"[^\s-][^\0\r\n]*"
_SETTINGS = ("args", "context", "lfs_pointers", "patches", "trees")
_GIT_SETTINGS = ("contains", "submodules", "version")
_RULES = {
    "repo": (_LOCATION, "the URL or path of a git repository"),
    "ref": (r"|[^\s-]\S*", "a branch or a tag"),
    "commit": (f"|{_COMMIT}", "all 40 hexadecimal digits of a commit; a tag belongs in ref"),
    "url": (r"(https?|file)://\S.*", "an http, https or file URL"),
    "sha256": ("[0-9a-fA-F]{64}", "the 64 hexadecimal digits that sha256sum prints"),
    "package": (r"[A-Za-z0-9][\w.-]*", "the name of a Python package"),
    "version": (r"\d[\w.!+-]*", "the package's version"),
}


def load_pin(file: str, files: Mapping[str, bytes]) -> Pin:
    """`files` holds the pin's file and those in its `patches` folder, by path."""
    table = Table.load(files[file], file, PIN_FORMAT)
    kinds = [kind for kind, names in PIN_FIELDS.items() if names[0] in table.values]
    if len(kinds) != 1:
        table.allow([*_RULES, *_SETTINGS, *_GIT_SETTINGS])
        raise table.error("repo", "a pin needs one source.", "set one of repo, url and package.")
    names = [name for name in PIN_FIELDS[kinds[0]] if name]
    is_git = kinds == ["git"]
    table.allow([*names, *_SETTINGS, *_GIT_SETTINGS * is_git])
    args, trees = table.table("args"), table.table("trees")
    args.allow([*names, *["version"] * is_git])

    name = posixpath.basename(posixpath.dirname(file)) or "pin"
    context = table.text("context", "", r"|[a-z][a-z0-9_.-]*", "a stage's name, in lower case")
    pin = Pin(
        name=name,
        file=file,
        kind=kinds[0],  # type: ignore[arg-type]
        location="",
        ref="",
        checksum="",
        context=context or f"{name.lower()}-src",
        submodules=table.flag("submodules", True),
        patches=tuple(_patch(table, path, files) for path in table.texts("patches")),
        args={key: args.text(key, "", r"[^\s=]+", "a build arg's name") for key in args.values},
        lines={key: table.line(key) for key in (*names, "patches", *_GIT_SETTINGS, *trees.values)},
        trees={key: _tree(trees, key) for key in trees.values},
        lfs_pointers=table.flag("lfs_pointers", False),
    )
    pin = _with_history(pin, table)
    pin = _with_fields(pin, {key: table.text(key, "", *_RULES[key]) for key in names})
    if not pin.checksum and not pin.ref:
        raise table.error("repo", "the pin has no commit and no ref.", "set commit.")
    return pin


def overridden(pin: Pin, table: Table) -> Pin:
    """The pin with the fields of a flavor's `[pins.NAME]`."""
    names = list(pin.fields)
    table.allow([*names, *["contains", "version"] * (pin.kind == "git")])
    given = {key: table.text(key, "", *_RULES[key]) for key in names if key in table.values}
    return _with_fields(_with_history(pin, table), given)


def answering(pin: Pin, args: Mapping[str, str]) -> Pin:
    """The pin with the values of the build args that it answers to."""
    given = {key: args[name].strip() for key, name in pin.args.items() if args.get(name)}
    # Scripts pass tags in MORI_COMMIT and commits in SGL_BRANCH, so the value decides.
    if "commit" in given and not re.fullmatch(_COMMIT, given["commit"]):
        given["ref"] = given.pop("commit")
    elif re.fullmatch(_COMMIT, given.get("ref", "")):
        given.setdefault("commit", given["ref"])
    return _with_fields(pin, given)


def arg_values(pin: Pin) -> dict[str, str]:
    """What the pin gives to a Dockerfile that declares its build args."""
    values = {"version": pin.version, **pin.fields}
    return {name: values[key] for key, name in pin.args.items() if values[key]}


def _with_fields(pin: Pin, given: Mapping[str, str]) -> Pin:
    location, ref, checksum = PIN_FIELDS[pin.kind]
    moved = given.get(ref, pin.ref) != pin.ref  # The old checksum is not of the new ref.
    return replace(
        pin,
        location=given.get(location, pin.location),
        ref=given.get(ref, pin.ref),
        checksum=given.get(checksum, "" if moved else pin.checksum).lower(),
        version=given.get("version", pin.version) if pin.kind == "git" else "",
    )


def _with_history(pin: Pin, table: Table) -> Pin:
    if pin.kind != "git":
        return pin
    contains = table.texts("contains") if "contains" in table.values else pin.contains
    for fix in contains:
        if not re.fullmatch(r"#[1-9][0-9]*|[0-9a-fA-F]{7,40}", fix):
            cause = f"{shorten(fix)!r} is not a commit or a pull request."
            raise table.error("contains", cause, 'give 7 to 40 digits of a commit, or "#509".')
    version = table.text("version", pin.version, r"|\d[\w.!+-]*", "a version, like 1.2.0")
    return replace(pin, contains=tuple(fix.lower() for fix in contains), version=version)


def _tree(trees: Table, key: str) -> str:
    again = "delete this line and lock again"
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", key):
        cause = f"{shorten(key)} is not a commit or a checksum, in lower case."
        raise trees.error(key, cause, f"move a setting above the first table; else {again}.")
    return trees.text(key, "", "sha256:[0-9a-f]{64}", f"sha256: and 64 digits, or {again}")


def _patch(table: Table, name: str, files: Mapping[str, bytes]) -> tuple[str, bytes]:
    folder = posixpath.dirname(table.file)
    inside = posixpath.join(folder, PATCH_FOLDER, "")
    path = posixpath.normpath(posixpath.join(folder, name))
    if not path.startswith(inside) or path not in files:
        there = [posixpath.relpath(other, folder) for other in files if other.startswith(inside)]
        fix = suggest(name, there) if there else f"put it in {inside}."
        raise table.error("patches", f"{shorten(name)} is not a file in {inside}.", fix)
    return posixpath.relpath(path, folder), files[path]
