"""A node as reports may show it: without the values of its private build args.

A build arg is private if its value was given from outside the repository, and the user has not
listed it as public. `workspace.private_args` decides which those are.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection
from dataclasses import replace

from pinwheel.dockerfile.stage import Stage, Step
from pinwheel.text import encode, has_url_password

WITHHELD = "(withheld)"

_BUILD_ARG, _OLDER_READING = "build arg ", "older BuildKit's reading"
# No Dockerfile holds a NUL, so no value looks like this.
_FINGERPRINT = re.compile("\0private [0-9a-f]{16}")


def private_args_of(stage: Stage, private: Collection[str]) -> frozenset[str]:
    """The `private` build args that the stage's steps can see.

    An ARG that holds a URL with a password counts too, wherever its value came from.
    """
    seen = {name for step in stage.steps for name in step.value_from}
    seen.update(n.removeprefix(_BUILD_ARG) for n in stage.settings if n.startswith(_BUILD_ARG))
    args = (step for step in stage.steps if step.keyword == "ARG")
    with_password = {name for step in args for name, word in step.assigns if has_url_password(word)}
    return frozenset(seen.intersection(private) | with_password)


def without_values(stage: Stage, private: Collection[str]) -> Stage:
    """A fingerprint stands for each value, so that a change can still be told. See `shown`."""
    if not private:
        return stage
    names = {_OLDER_READING, *(_BUILD_ARG + name for name in private)}
    settings = {n: fingerprint(text) if n in names else text for n, text in stage.settings.items()}
    steps = (
        step if step.value_from.isdisjoint(private) else _without_value(step)
        for step in stage.steps
    )
    return replace(stage, steps=tuple(steps), settings=settings)


def _without_value(arg: Step) -> Step:
    name, _, word = arg.text.removeprefix("ARG ").partition("=")
    return replace(arg, text=f"ARG {name}={fingerprint(word)}", assigns=((name, WITHHELD),))


def fingerprint(value: str) -> str:
    if is_fingerprint(value):
        return value
    return f"\0private {hashlib.sha256(encode(value)).hexdigest()[:16]}"


def is_fingerprint(text: str) -> bool:
    return bool(_FINGERPRINT.fullmatch(text))


def shown(text: str) -> str:
    """A text without its fingerprints, against which a guess of a value could be tried."""
    return _FINGERPRINT.sub(WITHHELD, text)
