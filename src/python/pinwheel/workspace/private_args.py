"""Which build args are private: those whose values come from outside the repository.

A name says nothing, since `ARTIFACTORY_CREDS` or `CONDA_CHANNEL` can hold a token as well as any.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from pinwheel.dockerfile.document import Dockerfile, arg_words
from pinwheel.dockerfile.evaluate import is_buildkits_own_arg
from pinwheel.graph.nodes import PIN_FIELDS, Pin, Plan
from pinwheel.graph.private_values import private_args_of
from pinwheel.sources.pins import arg_pins
from pinwheel.text import has_url_password

BuildArg = tuple[str, str]  # A name and its value.

_LOCATIONS = ("repo", "url")


def written_in(text: str, args: Mapping[str, str]) -> frozenset[BuildArg]:
    """The build args whose values stand in a file, and so are no secret of the environment."""
    return frozenset(
        (name, value)
        for name, value in args.items()
        if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text)
    )


def listed_in(text: str, args: Mapping[str, str]) -> frozenset[BuildArg]:
    """The build args that stand in a file's text as NAME=VALUE."""
    quoted = (f"""["']{re.escape(f"{name}={value}")}["']""" for name, value in args.items())
    return frozenset(arg for arg, pattern in zip(args.items(), quoted) if re.search(pattern, text))


def private_names(
    args: Mapping[str, str],
    dockerfile: Dockerfile,
    pins: Iterable[Pin],
    committed: Collection[BuildArg],
    public: Collection[str],
) -> frozenset[str]:
    """The names of the private build args.

    `public` holds names, and patterns such as `*_VERSION`.
    """
    outside = {
        name: value
        for name, value in args.items()
        if value and (name, value) not in committed and not is_buildkits_own_arg(name)
        if not any(fnmatchcase(name, pattern) for pattern in public)
    }
    private = {name for name, value in args.items() if has_url_password(value)}
    if outside:
        every_pin = (*pins, *arg_pins.all_in(dockerfile))
        of_pins = {
            n for pin in every_pin for field, n in pin.args.items() if field not in _LOCATIONS
        }
        private |= {name for name, _ in outside.items() - _defaults(dockerfile)} - of_pins
    return frozenset(private)


def _defaults(dockerfile: Dockerfile) -> set[BuildArg]:
    bodies = (instruction for stage in dockerfile.stages for instruction in stage.body)
    args = (one for one in (*dockerfile.global_args, *bodies) if one.keyword == "ARG")
    return {(name, word.strip("\"'")) for arg in args for name, word in arg_words(arg) if word}


def with_private_args(plan: Plan, private: frozenset[str]) -> Plan:
    """The plan with the `private_args` of each node, and the pins whose location is private."""

    def marked_pin(pin: Pin) -> Pin:
        is_private = pin.args.get(PIN_FIELDS[pin.kind][0]) in private
        return replace(pin, has_private_location=True) if is_private else pin

    nodes = {}
    for name, node in plan.nodes.items():
        own, pins = private_args_of(node.stage, private), tuple(map(marked_pin, node.pins))
        nodes[name] = replace(node, private_args=own, pins=pins) if own or pins else node
    return replace(plan, nodes=nodes)
