"""A wheel's file name, which claims a project, a version and tags."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from pinwheel.errors import InputError

TAG_SET = r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*"
# packaging's parser normalises the project and reorders the tags, so it cannot rebuild a name.
_NAME = re.compile(
    rf"([A-Za-z0-9][\w.]*)-([^-\s]+)(?:-(\d[\w.]*))?-({TAG_SET})-({TAG_SET})-({TAG_SET})\.whl",
    re.ASCII,
)


@dataclass(frozen=True)
class WheelName:
    project: str
    version: Version
    build: str
    python: str
    abi: str
    platform: str

    @classmethod
    def of(cls, wheel: Path) -> WheelName:
        match = _NAME.fullmatch(wheel.name)
        version = parse_version(match[2]) if match else None
        if not match or not version:
            raise InputError(
                "this is not a wheel's file name",
                "name it PROJECT-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl, with a PEP 440 version.",
                str(wheel),
            )
        return cls(match[1], version, match[3] or "", match[4], match[5], match[6])

    @property
    def platforms(self) -> list[str]:
        return self.platform.lower().split(".")

    @property
    def tags(self) -> list[str]:
        return expand_tags(f"{self.python}-{self.abi}-{self.platform}")

    def __str__(self) -> str:
        parts = self.project, str(self.version), self.build, self.python, self.abi, self.platform
        return "-".join(filter(None, parts)) + ".whl"


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def expand_tags(compressed: str) -> list[str]:
    """The single tags of one like `py2.py3-none-any`. A malformed tag comes back as it is."""
    parts = [part.split(".") for part in compressed.lower().split("-")]
    if len(parts) != 3:
        return [compressed]
    return sorted({"-".join(tag) for tag in itertools.product(*parts)})
