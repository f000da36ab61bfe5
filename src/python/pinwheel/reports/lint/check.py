"""Runs every rule, and drops the findings that a comment excuses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from pinwheel.dockerfile.document import Dockerfile, arg_words
from pinwheel.dockerfile.rewrite import comment_start
from pinwheel.dockerfile.syntax import physical_lines
from pinwheel.errors import suggest
from pinwheel.graph.nodes import Plan
from pinwheel.reports.lint import floating_rules, label_rules, pin_rules, release_rules
from pinwheel.reports.lint.findings import Finding, check_rules
from pinwheel.text import shorten
from pinwheel.workspace.build_spec import BuildSpec, undeclared

_IGNORE = re.compile(r"\s*#\s*pinwheel:\s*ignore\s*=\s*([\w-]+(?:\s*,\s*[\w-]+)*)")


def lint(
    spec: BuildSpec,
    plan: Plan,
    given: Iterable[str] = (),
    coverage: release_rules.Coverage | None = None,
    known_elsewhere: Iterable[str] = (),
) -> list[Finding]:
    """Applies every rule to a Dockerfile.

    `given` names the build args that come from outside the spec. One list of build args can serve
    several Dockerfiles, whose ARGs are `known_elsewhere`.
    """
    dockerfile, known = spec.dockerfile, {*spec.known_args(), *known_elsewhere}
    answered = {name for pin in spec.pins for name in pin.args.values()}
    names = {*pin_rules.pin_args(dockerfile), *answered}.difference(spec.scoped_args)
    found = {
        *pin_rules.above_steps(dockerfile, names),
        *pin_rules.held_in_env(dockerfile),
        *label_rules.label_args(dockerfile),
        *floating_rules.findings(plan),
        *release_rules.unreleased(spec, coverage or release_rules.Coverage()),
        *release_rules.unlocked_packages(spec, plan),
        *release_rules.open_stages(spec, plan),
    }
    for name in undeclared([*spec.build_args, *spec.matrix, *given], known):
        cause = f"no ARG declares {shorten(name)}, so a build drops it."
        found.add(Finding(dockerfile.path, 1, "undeclared-build-arg", cause, suggest(name, known)))
    excused = set(_excuses(dockerfile))
    return sorted(f for f in found if f.file != dockerfile.path or (f.line, f.rule) not in excused)


def movable_pins(dockerfile: Dockerfile) -> set[str]:
    """The ARGs that look like pins, but for those that a comment keeps in place."""
    kept = {line for line, rule in _excuses(dockerfile) if rule == "pin-above-steps"}
    items = (item for stage in dockerfile.stages for item in stage.body if item.line in kept)
    return pin_rules.pin_args(dockerfile) - {name for item in items for name, _ in arg_words(item)}


def verdict(found: Sequence[Finding], warn: Collection[str]) -> tuple[int, str]:
    """The exit status and the text. A finding of a rule in `warn` does not fail."""
    text = "".join(f"{item} (warning)\n" if item.rule in warn else f"{item}\n" for item in found)
    return int(any(item.rule not in warn for item in found)), text


def _excuses(dockerfile: Dockerfile) -> Iterator[tuple[int, str]]:
    lines, floor = physical_lines(dockerfile.text), 0
    staged = (item for stage in dockerfile.stages for item in (stage.header, *stage.body))
    for item in (*dockerfile.global_args, *staged):
        for number in range(comment_start(lines, item.line, floor), item.line):
            if match := _IGNORE.match(lines[number - 1]):
                rules = re.split(r"[\s,]+", match[1])
                check_rules(rules, dockerfile.path, number)
                yield from ((item.line, rule) for rule in rules)
        floor = item.end_line
