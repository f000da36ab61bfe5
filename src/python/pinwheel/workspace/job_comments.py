"""Reads what a stage declares for its compile jobs, as in `# pinwheel: memory-per-job=2GB`.

It is a comment, so that Docker takes the same file and no key holds it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from pinwheel.cache.pruning import parse_size
from pinwheel.dockerfile.document import Dockerfile
from pinwheel.dockerfile.syntax import physical_lines
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import CompileJobs, Plan
from pinwheel.text import shorten

_MEMORY, _MOST = "memory-per-job", "max-jobs"
_COMMENT = re.compile(r"\s*#\s*pinwheel:\s*(?!ignore\b)([\w-]+\s*=.*)")
_EXAMPLE = f"write it as in `# pinwheel: {_MEMORY}=2GB {_MOST}=8`."
_LEAST_BYTES = 10**6


def applied(plan: Plan, dockerfile: Dockerfile) -> Plan:
    declared: dict[str, CompileJobs] = {}
    for stage, text, line in _comments(dockerfile) if "pinwheel:" in dockerfile.text else ():
        try:
            if not stage:
                raise InputError("this comment is in no stage.", "move it above a stage's RUN.")
            if stage in declared:
                cause = f"the stage {stage} has declared its jobs already."
                raise InputError(cause, "keep one comment, with the larger size.")
            declared[stage] = _parsed(text)
        except InputError as error:
            raise InputError(error.cause, error.fix, dockerfile.path, line) from None
    nodes = {
        name: replace(node, compile_jobs=declared[node.stage.name])
        for name, node in plan.nodes.items()
        if node.stage.name in declared
    }
    return replace(plan, nodes={**plan.nodes, **nodes})


def _comments(dockerfile: Dockerfile) -> Iterator[tuple[str, str, int]]:
    """Each one's stage, text and line. It belongs to the instruction that follows it."""
    items = [("", item) for item in dockerfile.global_args]
    items += [(one.label, item) for one in dockerfile.stages for item in (one.header, *one.body)]
    spans = [(stage, item.line, item.end_line) for stage, item in items]
    lines, done = physical_lines(dockerfile.text), 0
    for stage, first, last in (*spans, ("", len(lines) + 1, 0)):
        for number in range(done + 1, first):
            if found := _COMMENT.match(lines[number - 1]):
                yield stage, found[1], number
        done = last


def _parsed(text: str) -> CompileJobs:
    before, *parts = re.split(r"[\s,]*(?<![\w-])([\w-]+)\s*=\s*", text.strip()[:1000])
    values = dict(zip(parts[::2], parts[1::2]))
    for name in values.keys() - {_MEMORY, _MOST}:
        cause = f"Pinwheel has no comment {shorten(name)}."
        raise InputError(cause, suggest(name, (_MEMORY, _MOST, "ignore")))
    if before or _MEMORY not in values:
        raise InputError(f"this comment gives no {_MEMORY}.", _EXAMPLE)
    if (size := parse_size(values[_MEMORY])) < _LEAST_BYTES:
        raise InputError(f"{shorten(values[_MEMORY])} is too little for a job.", _EXAMPLE)
    if _MOST in values and not re.fullmatch(r"[1-9][0-9]{0,3}", values[_MOST]):
        raise InputError(f"{shorten(values[_MOST])} is no number of jobs.", _EXAMPLE)
    return CompileJobs(size, int(values[_MOST]) if _MOST in values else None)
