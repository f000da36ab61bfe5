"""The shell commands in a plan's RUN steps, with the variables that are known filled in.

This is no shell parser. Commands nest in quotes and heredocs, so it cuts at every separator.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pinwheel.dockerfile.scope import StageScope
from pinwheel.dockerfile.stage import Step
from pinwheel.dockerfile.words import WordError
from pinwheel.graph.nodes import Node, Plan

_VARIABLE = re.compile(r"\$\w+|\$\{[^{}]{1,200}\}")
_SEPARATOR = re.compile(r"&&|&\s|[;|\n()`]")
# Only these matter to a rule; cutting up every other command is slow.
_RELEVANT = re.compile(r"git|curl|wget|cd|pushd|sum|gpg|sign|://|@")
_MAX_FILLED = 8 * 1024 * 1024  # Characters in a plan. Past it, variables count as unknown.


@dataclass(frozen=True)
class Script:
    step: Step
    commands: list[list[str]]  # A word that still holds a `$` is not known.


def scripts(plan: Plan) -> Iterator[tuple[Node, list[Script]]]:
    """The scripts of each RUN and ADD, and of each ARG that holds a repository with a ref."""
    scopes: dict[str, StageScope] = {}
    heirs = Counter(node.inputs[0] for node in plan.nodes.values())
    filler = _Filler()
    for node in plan.nodes.values():
        base = node.inputs[0]
        heirs[base] -= 1
        if base.kind != "stage":
            scope = StageScope("", {}, False)
        else:  # The last child takes the original, which keeps a long chain linear.
            scope = scopes[base.name].copy() if heirs[base] else scopes.pop(base.name)
        scope.escape, scopes[node.name] = node.stage.escape, scope
        found = []
        for step in node.stage.steps:
            scope.assign(step)
            if step.keyword in ("ADD", "RUN") or (step.keyword == "ARG" and ".git#" in step.text):
                found.append(Script(step, _commands(filler.fill(step.text, scope))))
        yield node, found


def after(command: list[str], *programs: str) -> list[str] | None:
    """The arguments of a program, if the command runs it."""
    for index, word in enumerate(command):
        if word.rpartition("/")[2] in programs and "://" not in word:
            return command[index + 1 :]
        if word in ("add", "echo", "install", "printf", "purge", "remove", "which"):
            break
    return None


class _Filler:
    def __init__(self) -> None:
        self.room = _MAX_FILLED

    def fill(self, text: str, scope: StageScope) -> str:
        known: dict[str, str | None] = {}

        def value(match: re.Match[str]) -> str:
            word = match[0]
            if self.room > 0 and word not in known:
                try:
                    known[word] = scope.expand(word)
                except WordError:  # The shell has operators that a Dockerfile lacks.
                    known[word] = None
            found = known.get(word) if self.room > 0 else None
            self.room -= len(found or "")
            return word if found is None else found

        text = re.sub(r"(?m)^[ \t]*#.*", "", text).replace("\\\r\n", " ").replace("\\\n", " ")
        return _VARIABLE.sub(value, text)


def _commands(text: str) -> list[list[str]]:
    text = re.sub(r"""["'\\]""", "", text.replace("$(", "$_ ("))
    pieces = filter(_RELEVANT.search, _SEPARATOR.split(text))
    return [[word.strip("[],") for word in piece.split()] for piece in pieces]
