"""Labels and annotations that are put on a finished image, and so are in no stage's key."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.sources.git.command import complaint, run_git
from pinwheel.text import shorten

_PLACEHOLDER = re.compile(r"\{(git_commit|git_date|version|flavor|flavor_tag|arch|arch_tag)\}")
# The commit's date and not today's, so that publishing again finds its image already there.
_FROM_GIT = {
    "git_commit": ("describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"),
    "git_date": ("log", "-1", "--no-show-signature", "--format=%cI"),
}


@dataclass(frozen=True)
class Stamp:
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # Of each platform's manifest.
    index_annotations: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, labels: Mapping[str, str], annotations: Iterable[str]) -> Stamp:
        """Reads labels and annotations.

        Each annotation is written as for buildx: `[index,manifest:]NAME=VALUE`.
        """
        levels: dict[str, dict[str, str]] = {"manifest": {}, "index": {}}
        for text in filter(None, annotations):
            head, equals, value = text.partition("=")
            wanted, name = head.split(":", 1) if ":" in head else ("manifest", head)
            places = wanted.split(",")
            if not (name and equals and levels.keys() >= set(places)):
                fix = "write NAME=VALUE, with nothing before it but index: or manifest:."
                raise InputError(f"Pinwheel cannot set the annotation {shorten(text)!r}.", fix)
            for place in places:
                levels[place][name] = value
        for name in (name for name in labels if not name or "=" in name):
            raise InputError(f"{shorten(name)!r} cannot name a label.", "give a name with no =.")
        return cls(dict(labels), levels["manifest"], levels["index"])

    def filled(self, values: Mapping[str, str], checkout: Path | None) -> Stamp:
        """Other braces stay, since a label can hold JSON. Without a `checkout`, so do git's."""

        def value(match: re.Match[str]) -> str:
            if match[1] in _FROM_GIT:
                if checkout is None:
                    return match[0]
                done = run_git("-C", checkout, *_FROM_GIT[match[1]])
                if done.returncode:
                    raise InputError(
                        f"{match[0]} has no value: {complaint(done)}.", "commit first."
                    )
                return done.stdout.decode().strip()
            if match[1] not in values:
                raise InputError(f"{match[0]} has no value for this image.", "leave it out.")
            return values[match[1]]

        parts = (part.items() for part in vars(self).values())
        return Stamp(*({name: _PLACEHOLDER.sub(value, text) for name, text in p} for p in parts))

    def below(self, other: Stamp) -> Stamp:
        """Where both have a name, the other's value counts."""
        return Stamp(*({**own, **getattr(other, part)} for part, own in vars(self).items()))
