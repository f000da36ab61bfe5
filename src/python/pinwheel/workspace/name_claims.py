"""The check that no two images of a run share a name."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pinwheel.dockerfile.references import familiar
from pinwheel.errors import InputError


class Claims:
    """The names that the targets of one run would write."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, Hashable]] = {}

    def add(self, target: str, image: Hashable, names: Sequence[str], fix: str) -> None:
        """Two targets may share a name only if their `image` is the same."""
        for name in names:
            owner, theirs = self._owners.setdefault(familiar(name), (target, image))
            if theirs != image:
                first, second = sorted((owner, target))
                raise InputError(f"{first} and {second} would both be named {name}.", fix)
