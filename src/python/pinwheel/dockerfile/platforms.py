"""The spellings of a platform."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from pinwheel.dockerfile.scope import host_platform
from pinwheel.errors import InputError
from pinwheel.text import shorten

# As containerd has them, and so BuildKit.
_SAME_AS = {
    **dict.fromkeys(("x86_64", "x86-64", "amd64/v1"), "amd64"),
    **dict.fromkeys(("aarch64", "arm64/v8", "arm64/8"), "arm64"),
    **dict.fromkeys(("arm", "armhf", "arm/7"), "arm/v7"),
    "armel": "arm/v6",
    "i386": "386",
}


def normal_platform(platform: str) -> str:
    if platform == "local":
        return host_platform()
    system, _, machine = platform.lower().partition("/")
    if not machine:
        system, machine = ("linux", system) if system != "linux" else host_platform().split("/", 1)
    return f"{system}/{_SAME_AS.get(machine, machine)}"


def listed_platforms(texts: Iterable[str], file: str = "") -> tuple[str, ...]:
    """Each of `texts` may hold several, separated by commas."""
    words = [word.strip() for text in texts for word in text.split(",")]
    for word in words:
        if not re.fullmatch(r"[\w.()-]+(/[\w.-]+){0,2}", word):
            cause = f"{shorten(word)!r} is no platform."
            raise InputError(cause, "write it as in linux/arm64.", file)
    return tuple(dict.fromkeys(map(normal_platform, words)))


def main_platform(platforms: Collection[str]) -> str:
    """Of an index, the one that stands for it wherever only one image can."""
    return host_platform() if host_platform() in platforms else next(iter(platforms))
