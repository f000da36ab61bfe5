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
# CPython with its ABI, then a platform, as in cp312-cp312-manylinux_2_39_x86_64.
WHEEL_TAG = r"cp3(\d{1,2})-(cp3\1[dmt]*|abi3|none)-([a-z0-9_]+)"

_COMMIT = "[0-9a-fA-F]{40}"
_LOCATION = r"[^\s-][^\0\r\n]*"
_SETTINGS = ("args", "context", "lfs_pointers", "patches", "trees")
_OWN_SETTINGS = {
    "git": ("cherry_picks", "contains", "reverts", "submodules", "version"),
    "archive": (),
    "python": ("wheel",),
}
_EVERY_OWN_SETTING = [name for names in _OWN_SETTINGS.values() for name in names]
_WHEEL_RULE = (
    f"|{WHEEL_TAG}",
    "the tag of the image's Python and C library, such as cp312-cp312-manylinux_2_39_x86_64",
)
# For each list of commits: what an entry matches, what it is, and how to write it.
_COMMIT_LISTS = {
    "contains": (
        r"#[1-9][0-9]*|[0-9a-fA-F]{7,40}",
        "a commit or a pull request",
        'give 7 to 40 digits of a commit, or "#509".',
    ),
    "cherry_picks": (_COMMIT, "a full commit", "give all 40 digits."),
    "reverts": ("[0-9a-fA-F]{7,40}", "a commit", "give 7 to 40 digits."),
}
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
    """Reads a pin. `files` holds the pin's file and those in its `patches` folder, by path."""
    table = Table.load(files[file], file, PIN_FORMAT)
    kinds = _kinds_in(table)
    if len(kinds) != 1:
        table.allow([*_RULES, *_SETTINGS, *_EVERY_OWN_SETTING])
        raise table.error("repo", "a pin needs one source.", "set one of repo, url and package.")
    (kind,) = kinds
    names = [name for name in PIN_FIELDS[kind] if name]
    table.allow([*names, *_SETTINGS, *_OWN_SETTINGS[kind]])
    args, trees = table.table("args"), table.table("trees")
    args.allow(_answerable(kind))
    folder = posixpath.dirname(file)
    name = posixpath.basename(folder) or "pin"
    context = table.text("context", "", r"|[a-z][a-z0-9_.-]*", "a stage's name, in lower case")
    patch_folder = posixpath.join(folder, PATCH_FOLDER, "")
    located = (*names, "patches", *_EVERY_OWN_SETTING, *trees.values)
    pin = Pin(
        name=name,
        file=file,
        kind=kind,  # type: ignore[arg-type]
        location="",
        ref="",
        checksum="",
        context=context or f"{name.lower()}-src",
        submodules=table.flag("submodules", True),
        args={key: _arg_name(table, key) for key in args.values},
        lines={key: table.line(key) for key in located},
        trees={key: _tree(trees, key) for key in trees.values},
        lfs_pointers=table.flag("lfs_pointers", False),
        patch_files={path: data for path, data in files.items() if path.startswith(patch_folder)},
    )
    return _with_table(pin, table)


def overridden(pin: Pin, table: Table) -> Pin:
    """The pin with the fields of a flavor's `[pins.NAME]`. It may name another source."""
    kinds = _kinds_in(table)
    if len(kinds) == 1 and kinds[0] != pin.kind:
        pin = _without_source(pin, kinds[0])
    table.allow([*pin.fields, "patches", *_OWN_SETTINGS[pin.kind]])
    return _with_table(replace(pin, submodules=table.flag("submodules", pin.submodules)), table)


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


def position(pin: Pin) -> dict[str, str]:
    """The fields that a lock or a bump writes, in the order in which a file gets them."""
    _, ref, checksum = PIN_FIELDS[pin.kind]
    fields = {ref: pin.ref, checksum: pin.checksum} if ref else {checksum: pin.checksum}
    return {**fields, "version": pin.version} if pin.kind == "git" else fields


def _kinds_in(table: Table) -> list[str]:
    return [kind for kind, names in PIN_FIELDS.items() if names[0] in table.values]


def _answerable(kind: str) -> list[str]:
    """The fields that a build arg can stand for."""
    names = [name for name in PIN_FIELDS[kind] if name]
    return [*names, "version"] if kind == "git" else names


def _without_source(pin: Pin, kind: str) -> Pin:
    """Patches, commits and versions are of one source, so another starts without them."""
    return Pin(
        name=pin.name,
        file=pin.file,
        kind=kind,  # type: ignore[arg-type]
        location="",
        ref="",
        checksum="",
        context=pin.context,
        args={key: name for key, name in pin.args.items() if key in _answerable(kind)},
        trees=pin.trees,
        lfs_pointers=pin.lfs_pointers,
        patch_files=pin.patch_files,
    )


def _with_table(pin: Pin, table: Table) -> Pin:
    """The pin with what a pin's file and an override can both say."""
    given = [key for key in pin.fields if key in table.values]
    if pin.kind == "archive" and not pin.checksum:  # No lock could find this one out.
        given.append("sha256")
    if pin.kind == "git":
        pin = _with_history(pin, table)
    if "patches" in table.values:
        pin = replace(pin, patches=tuple(_patch(pin, table, n) for n in table.texts("patches")))
    wheel = table.text("wheel", pin.wheel, *_WHEEL_RULE)
    if wheel != pin.wheel:
        pin = replace(pin, wheel=wheel, checksum="")
    pin = _with_fields(pin, {key: table.text(key, "", *_RULES[key]) for key in given})
    if pin.kind == "git" and not pin.checksum and not pin.ref:
        raise table.error("repo", "the pin has no commit and no ref.", "set commit.")
    if pin.kind == "python" and pin.checksum and not pin.ref:
        raise table.error("version", "version is missing.", "give the package's version.")
    if pin.wheel and pin.patches:
        fix = "write patches = [], and change the installed files in the Dockerfile."
        raise table.error("wheel", "a wheel is handed over whole, so it takes no patches.", fix)
    return pin


def _with_fields(pin: Pin, given: Mapping[str, str]) -> Pin:
    location, ref, checksum = PIN_FIELDS[pin.kind]
    moved = given.get(ref, pin.ref) != pin.ref  # The old checksum is not of the new ref.
    if pin.kind == "python":  # A fork has the same commits, but another package has other files.
        moved |= given.get(location, pin.location) != pin.location
    return replace(
        pin,
        location=given.get(location, pin.location),
        ref=given.get(ref, pin.ref),
        checksum=given.get(checksum, "" if moved else pin.checksum).lower(),
        version=given.get("version", pin.version) if pin.kind == "git" else "",
    )


def _with_history(pin: Pin, table: Table) -> Pin:
    return replace(
        pin,
        contains=_commits(table, "contains", pin.contains),
        cherry_picks=_commits(table, "cherry_picks", pin.cherry_picks),
        reverts=_commits(table, "reverts", pin.reverts),
        version=table.text("version", pin.version, r"|\d[\w.!+-]*", "a version, like 1.2.0"),
    )


def _commits(table: Table, key: str, default: tuple[str, ...]) -> tuple[str, ...]:
    pattern, what, fix = _COMMIT_LISTS[key]
    entries = table.texts(key) if key in table.values else default
    for entry in entries:
        if not re.fullmatch(pattern, entry):
            raise table.error(key, f"{shorten(entry)!r} is not {what}.", fix)
    return tuple(entry.lower() for entry in entries)


def _arg_name(pin_file: Table, key: str) -> str:
    """A field that was typed below `[args]` must not pass for the name of a build arg."""
    args = pin_file.table("args")
    name = args.text(key, "", r"[^\s=]+", "a build arg's name")
    is_value = re.fullmatch(
        rf"{_COMMIT}|[0-9a-f]{{64}}|v?\d.*|.*[/:].*|HEAD|main|master|develop|dev|trunk", name
    )
    # An ARG in small letters is rare, and then says what it holds.
    says_what = re.search("ref|branch|tag|commit|sha|rev|ver|repo|url|package", name, re.I)
    is_name = name.isidentifier() and (name.isupper() or says_what)
    if is_value or (key not in pin_file.values and not is_name):
        cause = f"{shorten(name)} is a value, but {key} in [args] names a build arg."
        raise args.error(key, cause, "move this line above the first table.")
    return name


def _tree(trees: Table, key: str) -> str:
    again = "delete this line and lock again"
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", key):
        cause = f"{shorten(key)} is not a commit or a checksum, in lower case."
        raise trees.error(key, cause, f"move a setting above the first table; else {again}.")
    return trees.text(key, "", "sha256:[0-9a-f]{64}", f"sha256: and 64 digits, or {again}")


def _patch(pin: Pin, table: Table, name: str) -> tuple[str, bytes]:
    """A patch's name and content. `name` starts from the pin's folder, in a flavor's file too."""
    folder = posixpath.dirname(pin.file)
    inside = posixpath.join(folder, PATCH_FOLDER, "")
    path = posixpath.normpath(posixpath.join(folder, name))
    if path not in pin.patch_files:
        there = [posixpath.relpath(other, folder) for other in pin.patch_files]
        fix = suggest(name, there) if there else f"put it in {inside}."
        raise table.error("patches", f"{shorten(name)} is not a file in {inside}.", fix)
    return posixpath.relpath(path, folder), pin.patch_files[path]
