"""Rules on where a Dockerfile keeps its pins."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from pinwheel.dockerfile import arg_moves
from pinwheel.dockerfile.document import Dockerfile, arg_words, env_words
from pinwheel.reports.lint.findings import Finding
from pinwheel.text import count, shorten

_REVISION = {"BRANCH", "COMMIT", "REF", "REV", "REVISION", "SHA", "TAG"}
# As a name's last word, these make it a setting: BRANCH_TYPE, REPO_DIR.
_SETTING = {"DATE", "DIR", "FILE", "KIND", "MODE", "PATH", "PREFIX", "SUFFIX", "TYPE"}
_VARIABLE = re.compile(r"\$\{?(\w+)")


def pin_args(dockerfile: Dockerfile) -> set[str]:
    """The ARGs that look like pins, by a word in their name or by a commit as their default."""
    items = (*dockerfile.global_args, *(item for s in dockerfile.stages for item in s.body))
    declared = (pair for item in items for pair in arg_words(item))
    return {name for name, value in declared if _is_pin(name, value or "", {*_REVISION, "REPO"})}


def above_steps(dockerfile: Dockerfile, names: Collection[str]) -> Iterator[Finding]:
    for move in arg_moves.arrange(dockerfile, names).moves:
        cause = f"a new {shorten(move.name)} reruns {count(move.runs, 'RUN step')} above its use."
        fix = (
            "if no script or program in those steps reads it, make it a scoped arg, "
            f"or declare it above line {move.lines[0]}."
        )
        yield Finding(dockerfile.path, move.line, "pin-above-steps", cause, fix)


def held_in_env(dockerfile: Dockerfile) -> Iterator[Finding]:
    items = [item for stage in dockerfile.stages for item in stage.body]
    args = {name: item.line for item in items for name, _ in arg_words(item)}
    # As in ${COMMIT:-$COMMIT_DEFAULT}, where a build arg takes the place of the default.
    fallbacks = {
        name
        for item in items
        for first, rest in re.findall(r"\$\{(\w+):?-([^}]*)", item.full_text)
        if first in args
        for name in _VARIABLE.findall(rest)
    }
    for item in items:
        for name, value in env_words(item):
            reads = _VARIABLE.findall(value)
            is_copy = bool(reads) and not re.search(r"\$\{\w+:?-[^$}]", value)
            is_reached = name in fallbacks or args.get(name, 0) > item.line or args.keys() & reads
            is_pin = value.strip("\"'") and _is_pin(name, value, _REVISION)
            if is_pin and not is_copy and not is_reached:
                cause = f"no build arg can change {shorten(name)}."
                fix = f"declare it with ARG, then write ENV {shorten(name)}=${shorten(name)}."
                yield Finding(dockerfile.path, item.line, "pin-in-env", cause, fix)


def _is_pin(name: str, value: str, telling: set[str]) -> bool:
    if name.upper().rpartition("_")[2] in _SETTING:
        return False
    parts = set(name.upper().split("_"))
    is_commit = re.fullmatch("[0-9a-f]{40}", value.strip("\"'"))
    return bool(parts & telling or (is_commit and not parts & {"GPG", "KEY", "SHA1"}))
