"""The spellings of a platform, by the rules of containerd, which buildx and BuildKit follow."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from pinwheel.dockerfile.scope import host_platform
from pinwheel.errors import InputError
from pinwheel.text import shorten

# A single word must be one of these, since nothing else tells which of the two it is.
_SYSTEMS = {
    *("aix", "android", "darwin", "dragonfly", "freebsd", "hurd", "illumos", "ios", "js"),
    *("linux", "nacl", "netbsd", "openbsd", "plan9", "solaris", "windows", "zos"),
}
_ARCHITECTURES = {
    *("386", "amd64", "amd64p32", "arm", "armbe", "arm64", "arm64be", "loong64", "mips", "mipsle"),
    *("mips64", "mips64le", "mips64p32", "mips64p32le", "ppc", "ppc64", "ppc64le", "riscv"),
    *("riscv64", "s390", "s390x", "sparc", "sparc64", "wasm"),
}
_SYSTEM_ALIASES = {"macos": "darwin"}
_ARCHITECTURE_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
# These names fix the variant too, whatever follows them.
_WHOLE_MACHINES = {"i386": "386", "armhf": "arm/v7", "armel": "arm/v6"}
_VARIANT_ALIASES = {
    "amd64": {"v1": ""},
    "arm64": {"8": "", "v8": "", "v8.0": "", "9": "v9", "9.0": "v9", "v9.0": "v9"},
    "arm": {"": "v7", "5": "v5", "6": "v6", "7": "v7", "8": "v8"},
}


def normal_platform(platform: str) -> str:
    """The one spelling of a platform, such as linux/arm64 for `aarch64`. It refuses nothing."""
    if platform.lower() == "local":
        return host_platform()
    system, _, machine = platform.lower().partition("/")
    system = _SYSTEM_ALIASES.get(system, system)
    if not machine and system in _SYSTEMS:
        machine = host_platform().partition("/")[2]
    elif not machine:
        system, machine = "linux", system
    architecture, _, variant = machine.partition("/")
    if architecture in _WHOLE_MACHINES:
        return f"{system}/{_WHOLE_MACHINES[architecture]}"
    architecture = _ARCHITECTURE_ALIASES.get(architecture, architecture)
    variant = _VARIANT_ALIASES.get(architecture, {}).get(variant, variant)
    return "/".join(filter(None, (system, architecture, variant)))


def parse_platform(text: str, file: str = "", line: int = 0) -> str:
    """The one spelling of a platform that a user wrote. `local` is none: only buildx knows it."""
    platform = normal_platform(text)
    is_well_formed = re.fullmatch(r"[\w-]+(/[\w.-]+){0,2}", text, re.ASCII)
    if (
        not is_well_formed
        or text.lower() == "local"
        or ("/" not in text and platform.split("/")[1] not in _ARCHITECTURES)
    ):
        cause = f"{shorten(text)!r} is no platform."
        raise InputError(cause, "write it as in linux/arm64.", file, line)
    return platform


def listed_platforms(texts: Iterable[str], file: str = "") -> tuple[str, ...]:
    """The listed platforms, each once. Each of `texts` may hold several, separated by commas."""
    words = (word.strip() for text in texts for word in text.split(","))
    spelt_out = (host_platform() if word.lower() == "local" else word for word in words)
    return tuple(dict.fromkeys(parse_platform(word, file) for word in spelt_out))


def main_platform(platforms: Collection[str]) -> str:
    """The platform that stands for an index wherever only one image can."""
    return host_platform() if host_platform() in platforms else next(iter(platforms))


def platform_fields(platform: str) -> dict[str, str]:
    """A platform's fields, as an image's configuration has them."""
    return dict(zip(("os", "architecture", "variant"), normal_platform(platform).split("/")))
