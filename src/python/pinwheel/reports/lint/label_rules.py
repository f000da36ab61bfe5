"""The rule on ARGs that only feed a label."""

from __future__ import annotations

from collections.abc import Iterator

from pinwheel.dockerfile.arg_moves import named_in
from pinwheel.dockerfile.document import Dockerfile, arg_words
from pinwheel.dockerfile.scope import is_engine_arg
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.reports.lint.findings import Finding
from pinwheel.text import count, shorten


def label_args(dockerfile: Dockerfile) -> Iterator[Finding]:
    """An ARG is in the environment of every later RUN, so a commit or a date reruns them all."""
    items = [item for stage in dockerfile.stages for item in (stage.header, *stage.body)]
    labelled = {word for item in items if item.keyword == "LABEL" for word in _read_by(item)}
    others = (item for item in (*dockerfile.global_args, *items) if item.keyword != "LABEL")
    names = labelled.difference(*map(_read_by, others))
    later: dict[str, int] = {}  # By stage, the most RUNs in a line of stages that start from it.
    for stage in reversed(dockerfile.stages) if names else ():
        runs = later.pop(stage.name, 0)
        for item in reversed(stage.body):
            runs += item.keyword == "RUN"
            for name, _ in arg_words(item) if runs else ():
                if name in names and not is_engine_arg(name) and not name.startswith("TARGET"):
                    cause = f"{shorten(name)} is only named by a LABEL, and a new value reruns "
                    cause += f"{count(runs, 'RUN step')}."
                    fix = (
                        "if no script or program in those steps reads it, set the label with "
                        "`labels` or --label, or move both below the last RUN."
                    )
                    yield Finding(dockerfile.path, item.line, "label-reruns-steps", cause, fix)
        parent = stage.header.args[0].lower()
        later[parent] = max(later.get(parent, 0), runs)


def _read_by(item: Instruction) -> set[str]:
    if item.keyword == "ARG":
        return {word for _, value in arg_words(item) for word in named_in(value or "")}
    text = " ".join(item.args[1::3]) if item.keyword == "LABEL" else item.full_text
    return named_in(text)
