"""What a store holds, and which of it to remove for an age or a size."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

from pinwheel.errors import InputError
from pinwheel.text import count, shorten, size_text

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


@dataclass(frozen=True, eq=False)
class Item:
    kind: str
    size: int
    used: float
    is_needed: bool
    remove: Callable[[], object]


def parse_age(text: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}) ?([mhdw])", text.strip())):
        raise InputError(
            f"{shorten(text)} is no age.", "write a number and m, h, d or w, as in 30d."
        )
    return int(match[1]) * _SECONDS[match[2]]


def parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]?)b?", text.strip().lower())):
        raise InputError(f"{shorten(text)} is no size.", "write a number and a unit, as in 200GB.")
    return int(float(match[1]) * _BYTES[match[2]])


def parse_limit(text: str, disk_size: int) -> int:
    """A size, or a share of a disk, such as 25%."""
    share = re.fullmatch(r"(100|\d\d?) ?%", text.strip())
    return disk_size * int(share[1]) // 100 if share else parse_size(text)


def doomed(items: Sequence[Item], before: float | None, most: int | None) -> list[Item]:
    """The items last used before that time, then the least recently used until the rest fits."""
    total, found = sum(item.size for item in items), []
    for item in sorted((item for item in items if not item.is_needed), key=lambda item: item.used):
        if (before is not None and item.used < before) or (most is not None and total > most):
            found.append(item)
            total -= item.size
    return found


def table(title: str, items: Sequence[Item], removed: Sequence[Item], is_dry: bool = False) -> str:
    gone, lines = set(removed), [title]
    for kind in sorted({item.kind for item in items}):
        left = [item for item in items if item.kind == kind and item not in gone]
        size = size_text(sum(item.size for item in left))
        needed = sum(item.is_needed for item in left)
        lines.append(f"  {kind:<18}{len(left):>6}{size:>11}  {needed} needed")
    if removed:
        freed = size_text(sum(item.size for item in removed))
        verb = "Would remove" if is_dry else "Removed"
        lines.append(f"  {verb} {count(len(removed), 'item')} of {freed}.")
    return "".join(f"{line}\n" for line in lines)
