"""The rules by name, and what one reports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from pinwheel.errors import InputError, suggest
from pinwheel.text import shorten

RULES = (
    "base-without-digest",
    "download-without-checksum",
    "flavor-without-image",
    "flavor-without-wheel",
    "floating-clone",
    "label-reruns-steps",
    "open-stage",
    "pin-above-steps",
    "pin-in-env",
    "undeclared-build-arg",
    "unlocked-packages",
    "unlocked-pin",
)


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    rule: str
    cause: str
    fix: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.rule}: {self.cause} Fix: {self.fix}"


def check_rules(names: Iterable[str], file: str = "", line: int = 0) -> None:
    for name in names:
        if name not in RULES:
            cause = f"there is no lint rule {shorten(name)}."
            raise InputError(cause, suggest(name, RULES), file, line)
