"""Declarations of an ARG that do nothing, as where a moved one lands beside another of its name."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pinwheel.dockerfile.document import Dockerfile, arg_words
from pinwheel.dockerfile.syntax import Instruction


def needed_words(
    dockerfile: Dockerfile, body: Sequence[Instruction], names: Collection[str]
) -> list[tuple[str, ...]]:
    """The words of each instruction of a stage, less the idle declarations of these names."""
    # A bare `ARG X` takes the value of a global X, and else keeps the value that X has.
    outer = {name: value for item in dockerfile.global_args for name, value in arg_words(item)}
    idle: set[tuple[int, int]] = set()
    last: dict[str, tuple[int, int]] = {}  # Where each was declared, if nothing has read it since.
    for row, item in enumerate(body):
        declared = arg_words(item)
        if not declared:
            last.clear()
        for column, (name, default) in enumerate(declared):
            if "$" in f"{name}{default}":
                last.clear()
            if name in last and default is None and name not in outer:
                idle.add((row, column))
            elif name in names:
                if name in last and (default is not None or outer[name] is not None):
                    idle.add(last[name])
                last[name] = row, column
    return [
        tuple(word for column, word in enumerate(item.args) if (row, column) not in idle)
        for row, item in enumerate(body)
    ]
