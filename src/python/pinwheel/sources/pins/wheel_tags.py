"""Which wheels an image can install, given the one tag that describes it best."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from packaging import tags

from pinwheel.sources.pins.pin_file import WHEEL_TAG

# The names that these versions of glibc had before PEP 600.
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def python_version(tag: str) -> str:
    return f"3.{_parts(tag)[0]}"


@functools.cache
def ranks(tag: str) -> Mapping[tags.Tag, int]:
    """The place of each tag that fits in pip's order of preference. 0 is the best."""
    minor, abi, platform = _parts(tag)
    version, platforms = (3, int(minor)), _platforms(platform)
    fitting = [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, f"cp3{minor}", platforms),
    ]
    return {found: rank for rank, found in enumerate(dict.fromkeys(fitting))}


def _parts(tag: str) -> tuple[str, ...]:
    found = re.fullmatch(WHEEL_TAG, tag)
    if not found:
        raise ValueError(f"{tag} is not a wheel's tag")
    return found.groups()


def _platforms(platform: str) -> list[str]:
    """A C library runs what was built for an older one. The newest comes first."""
    for minor, name in _OLD_NAMES.items():
        platform = platform.replace(f"{name}_", f"manylinux_2_{minor}_")
    found = re.fullmatch(r"(manylinux_2|musllinux_1)_(\d{1,3})_(\w+)", platform)
    if not found:
        return [platform]
    family, newest, cpu = found.groups()
    platforms = []
    for minor in range(int(newest), -1, -1):
        platforms.append(f"{family}_{minor}_{cpu}")
        if family == "manylinux_2" and minor in _OLD_NAMES:
            platforms.append(f"{_OLD_NAMES[minor]}_{cpu}")
    return [*platforms, f"linux_{cpu}"]
