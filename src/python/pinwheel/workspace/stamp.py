"""Labels and annotations that are put on a finished image, and so are in no stage's key."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.errors import InputError
from pinwheel.sources.git.command import complaint, run_git
from pinwheel.text import shorten

_PLACEHOLDER = re.compile(r"\{(git_commit|git_date|version|flavor|flavor_tag|arch|arch_tag)\}")
_LEVEL = re.compile(
    r"(?P<kind>manifest(-descriptor)?)(\[(?P<platform>[\w/.-]+)\])?|index(-descriptor)?"
)
_ANNOTATION_FIX = (
    "write NAME=VALUE. Before it may stand manifest:, index:, manifest-descriptor:,"
    " index-descriptor: or manifest[PLATFORM]:."
)
Level = Literal["manifest", "manifest-descriptor", "index-descriptor"]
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
    # Those of a descriptor, or of one platform. Each name starts with its level and a colon.
    other_annotations: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, labels: Mapping[str, str], annotations: Iterable[str]) -> Stamp:
        """Reads labels and annotations.

        Each annotation is written as for buildx: `[LEVEL,...:]NAME=VALUE`.
        """
        levels: dict[str, dict[str, str]] = {"manifest": {}, "index": {}}
        others = {}
        for text in filter(None, annotations):
            head, equals, value = text.partition("=")
            wanted, name = head.split(":", 1) if ":" in head else ("manifest", head)
            for level in map(_LEVEL.fullmatch, wanted.split(",")):
                if not (name and equals and level):
                    raise InputError(f"{shorten(text)!r} is no annotation.", _ANNOTATION_FIX)
                if level["platform"]:
                    (platform,) = listed_platforms([level["platform"]])
                    others[f"{level['kind']}[{platform}]:{name}"] = value
                elif level[0] in levels:
                    levels[level[0]][name] = value
                else:
                    others[f"{level[0]}:{name}"] = value
        for name in (name for name in labels if not name or "=" in name):
            raise InputError(f"{shorten(name)!r} cannot name a label.", "give a name with no =.")
        return cls(dict(labels), levels["manifest"], levels["index"], others)

    def annotations_of(self, level: Level, platform: str = "") -> dict[str, str]:
        """Those for all platforms, and over them those for this one."""
        found = dict(self.annotations) if level == "manifest" else {}
        for start in (f"{level}:", f"{level}[{platform}]:"):
            own = (item for item in self.other_annotations.items() if item[0].startswith(start))
            found.update((name.removeprefix(start), value) for name, value in own)
        return found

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

    def without_index(self) -> Stamp:
        """For one platform there is no index, and the manifest is what a tag names."""
        return Stamp(annotations=self.index_annotations).below(self)

    def below(self, other: Stamp) -> Stamp:
        """Where both have a name, the other's value counts."""
        return Stamp(*({**own, **getattr(other, part)} for part, own in vars(self).items()))
