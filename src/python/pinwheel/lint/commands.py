"""The shell commands in a plan's RUN steps, with the variables that are known filled in.

This is no shell parser. Commands nest in quotes and heredocs, so it cuts at every separator.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pinwheel.dockerfile.scope import StageScope
from pinwheel.dockerfile.stage import Step
from pinwheel.dockerfile.words import WordError
from pinwheel.graph.nodes import Node, Plan

_VARIABLE = re.compile(r"\$\w+|\$\{[^{}]{1,200}\}")
_SEPARATOR = re.compile(r"&&|&\s|[;|\n()`]")


@dataclass(frozen=True)
class Script:
    step: Step
    commands: list[list[str]]  # A word that still holds a `$` is not known.


def scripts(plan: Plan) -> Iterator[tuple[Node, list[Script]]]:
    """For each RUN and ADD."""
    scopes: dict[str, StageScope] = {}
    for node in plan.nodes.values():
        base = node.inputs[0]
        scope = scopes[base.name].copy() if base.kind == "stage" else StageScope("", {}, False)
        scope.escape, scopes[node.name] = node.stage.escape, scope
        found = []
        for step in node.stage.steps:
            scope.assign(step)
            if step.keyword in ("ADD", "RUN"):
                found.append(Script(step, _commands(step.text, scope)))
        yield node, found


def after(command: list[str], *programs: str) -> list[str] | None:
    """The arguments of a program, if the command runs it."""
    for index, word in enumerate(command):
        if word.rpartition("/")[2] in programs and "://" not in word:
            return command[index + 1 :]
        if word in ("add", "echo", "install", "printf", "purge", "remove", "which"):
            break
    return None


def _commands(text: str, scope: StageScope) -> list[list[str]]:
    def value(match: re.Match[str]) -> str:
        try:
            known = scope.expand(match[0])
        except WordError:  # The shell has operators that a Dockerfile lacks.
            known = None
        return match[0] if known is None else known

    text = re.sub(r"(?m)^[ \t]*#.*", "", text).replace("\\\r\n", " ").replace("\\\n", " ")
    text = _VARIABLE.sub(value, text).replace("$(", "$_ (")
    pieces = (re.sub(r"""["'\\]""", "", piece).split() for piece in _SEPARATOR.split(text))
    return [[word.strip("[],") for word in piece] for piece in pieces if piece]
