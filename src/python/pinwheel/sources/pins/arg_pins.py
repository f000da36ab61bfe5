"""Pins that live in an adopted Dockerfile, like ARG MORI_COMMIT with its ARG MORI_REPO."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

from pinwheel.dockerfile import words
from pinwheel.dockerfile.document import Dockerfile, arg_words, load
from pinwheel.dockerfile.syntax import Instruction, physical_lines
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Pin
from pinwheel.text import encode, shorten

_COMMITS = ("COMMIT", "SHA", "REV", "REVISION")
_REFS = ("REF", "BRANCH", "TAG", "VERSION")
_REPOS = ("REPO", "REPOSITORY", "REPO_URL", "GIT_URL")
_NAME = re.compile(rf"(.+?)_({'|'.join(_COMMITS + _REFS)})(_DEFAULT)?", re.IGNORECASE)


class _Default(NamedTuple):
    name: str
    word: str
    value: str
    instruction: Instruction


def find(dockerfile: Dockerfile, name: str, repo: str = "") -> Pin:
    """The pin that a Dockerfile's ARGs make.

    `args` has the ARG that holds the pin: under `ref` if that is meant for a branch or tag.
    """
    defaults = _defaults(dockerfile)
    own = _only(dockerfile, defaults, name)
    line = own.instruction.line
    if "$" in own.word:
        cause = f"the default of {name} comes from another ARG: {shorten(own.word)}."
        raise InputError(cause, "bump that one instead.", dockerfile.path, line)
    stem, suffix = _parts(name)
    args, lines = {}, {"commit": line, "ref": line}
    if not repo:
        named = _sibling(defaults, stem, _REPOS)
        if not named:
            cause = f"no ARG {shorten(stem)}_REPO says which repository {shorten(name)} is of."
            raise InputError(cause, "add one, or give the repository.", dockerfile.path, line)
        found = _only(dockerfile, defaults, named)
        repo, args["repo"], lines["repo"] = found.value, named, found.instruction.line
    is_commit = bool(re.fullmatch("[0-9a-fA-F]{40}", own.value))
    args["commit" if is_commit or suffix in _COMMITS else "ref"] = name
    ref, commit = ("", own.value.lower()) if is_commit else (own.value, "")
    if is_commit and suffix in _COMMITS and (branch := _sibling(defaults, stem, ("BRANCH",))):
        ref = next(default.value for default in defaults if default.name == branch)
    short = stem.lower()
    return Pin(short, dockerfile.path, "git", repo, ref, commit, "", args=args, lines=lines)


def all_in(dockerfile: Dockerfile) -> list[Pin]:
    """One pin for each repository's ARG; a commit is preferred to a branch or a tag."""
    pins: dict[str, Pin] = {}
    names = [default.name for default in _defaults(dockerfile)]
    for suffix in (*_COMMITS, *_REFS):
        for name in (name for name in names if _parts(name)[1] == suffix):
            with suppress(InputError):
                pin = find(dockerfile, name)
                # An image has a REPO and a TAG too, but no scheme and no leading dot or slash.
                if re.match(r"[./]|\w[\w+]*://|[\w.-]+@", pin.location):
                    pins.setdefault(pin.name, pin)
    return sorted(pins.values(), key=lambda pin: pin.lines["commit"])


def prefixes(dockerfile: Dockerfile, name: str) -> list[str]:
    """What could be part of a ref right before the ARG, as the v of `v${VERSION}`."""
    found = re.findall(rf"([\w./-]{{1,200}})\$\{{?{re.escape(name)}\b", dockerfile.text)
    ends = (text.split("/", cuts)[-1] for text in found for cuts in range(text.count("/") + 1))
    return sorted(set(filter(None, ends)))


def is_plain(value: str) -> bool:
    """Whether a default can hold it as it is, and a shell then use it unquoted."""
    return bool(re.fullmatch(r"\w[\w@%+=:,./-]*", value))


def with_default(data: bytes, path: str, name: str, value: str) -> bytes:
    """Changes each declaration of the default, and no other byte."""
    mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
    for index, default in enumerate(_defaults(load(data, path))):
        if default.name == name:
            data = mark + _with_one(load(data, path), index, value)
    return data


def _with_one(dockerfile: Dockerfile, index: int, value: str) -> bytes:
    defaults = _defaults(dockerfile)
    name, word, old, instruction = defaults[index]
    wanted = [default.word for default in defaults]
    wanted[index] = word.replace(old, value, 1)
    text, lines = dockerfile.text, physical_lines(dockerfile.text)
    start = len("".join(lines[: instruction.line - 1]))
    end = len("".join(lines[: instruction.end_line]))
    # The same text may stand in a comment or another default, so each edit is read back.
    for found in re.compile(re.escape(f"{name}={word}")).finditer(text, start, end):
        data = encode(f"{text[: found.start()]}{name}={wanted[index]}{text[found.end() :]}")
        after = _defaults(load(data, dockerfile.path))
        if [default.word for default in after] == wanted and after[index].value == value:
            return data
    fix = f"write {name}=value on one line, without escapes."
    raise InputError(f"cannot edit the default of {name}.", fix, dockerfile.path, instruction.line)


def _defaults(dockerfile: Dockerfile) -> list[_Default]:
    """The defaults of ARGs that are not empty, in the file's order."""
    found, values = [], dict[str, str]()
    bodies = (instruction for stage in dockerfile.stages for instruction in stage.body)
    for instruction in (*dockerfile.global_args, *bodies):
        for name, word in arg_words(instruction):
            with suppress(words.WordError):
                if word and (value := words.expand(word, values.get, dockerfile.escape)):
                    values[name] = value
                    found.append(_Default(name, word, value, instruction))
    return found


def _only(dockerfile: Dockerfile, defaults: list[_Default], name: str) -> _Default:
    own = [default for default in defaults if default.name == name]
    if not own and name in dockerfile.declared_args():
        cause = f"ARG {shorten(name)} has no default, so it pins nothing."
        raise InputError(cause, "give it one, or name the ARG that has.", dockerfile.path)
    if not own:
        fix = suggest(name, (default.name for default in defaults))
        raise InputError(f"there is no ARG {shorten(name)}.", fix, dockerfile.path)
    for other in own:
        if other.value != own[0].value:
            cause = f"ARG {name} has another default on line {own[0].instruction.line}."
            fix = "give the two the same default, or different names."
            raise InputError(cause, fix, dockerfile.path, other.instruction.line)
    return own[0]


def _parts(name: str) -> tuple[str, str]:
    found = _NAME.fullmatch(name)
    return (found[1], found[2].upper()) if found else (name, "")


def _sibling(defaults: list[_Default], stem: str, suffixes: tuple[str, ...]) -> str:
    names = {default.name.upper(): default.name for default in defaults}
    return next(filter(None, (names.get(f"{stem.upper()}_{end}") for end in suffixes)), "")
