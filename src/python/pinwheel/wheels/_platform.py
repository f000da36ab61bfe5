"""Which platform tags a wheel's binaries meet."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from pinwheel.wheels._elf import HostBinary
from pinwheel.wheels._policies import (
    GUARANTEED,
    LATER_LIBRARIES,
    POLICIES,
    UNNUMBERED,
    UNPORTABLE_SYMBOLS,
)

_ALIASES = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_LINUX = re.compile(r"(linux|musllinux_\d+_\d+|manylinux_2_(\d+)|manylinux(?:1|2010|2014))_(\w+)")

_LOADER = re.compile(r"ld-linux|ld64\.so")


def is_linux(platform: str) -> bool:
    return bool(_LINUX.fullmatch(platform))


def unmet(platform: str, binaries: Mapping[str, HostBinary]) -> Iterator[str]:
    """Why the binaries do not meet one platform tag."""
    match = _LINUX.fullmatch(platform)
    binaries = _meant_for(platform, binaries)
    needs = _needs(binaries, {path.rpartition("/")[2] for path in binaries})
    for path, binary in binaries.items():
        if not match or match[3] != binary.cpu:
            yield f"{path} is built for Linux on {binary.cpu}, but the tag is {platform}"
        elif match[1].startswith("musllinux"):
            if "libc.so.6" in binary.libraries:
                yield f"{path} is linked to glibc, but the tag is {platform}"
        elif match[1] != "linux":
            promised = int(match[2] or _ALIASES[match[1]])
            minor, need = needs[path]
            if minor > promised:
                lowest = f"manylinux_2_{minor}" if minor < math.inf else "no known manylinux tag"
                yield f"{path} does not meet {platform}: it needs {need} ({lowest})"


def lowest_manylinux(current: Sequence[str], binaries: Mapping[str, HostBinary]) -> str:
    """The tag that auditwheel would give. `unmet` says whether the binaries meet it."""
    named = [match[3] for match in map(_LINUX.fullmatch, current) if match]
    found = [binary.cpu for binary in binaries.values()]
    cpus = [cpu for cpu in named if cpu in found] or found or named
    if not cpus:
        return ".".join(current)
    # Installers know no older tags than these.
    oldest = 5 if cpus[0] in ("x86_64", "i686") else 17
    needs = _needs(_meant_for(f"manylinux2014_{cpus[0]}", binaries), set()).values()
    needed = max([oldest, *(int(minor) for minor, _ in needs if minor < math.inf)])
    return f"manylinux_2_{next((n for n in POLICIES if n >= needed), needed)}_{cpus[0]}"


def _meant_for(platform: str, binaries: Mapping[str, HostBinary]) -> Mapping[str, HostBinary]:
    """A wheel may carry tools for other CPUs and C libraries too, which its tag says nothing of."""
    match = _LINUX.fullmatch(platform)
    other_libc = "libc.so.6" if platform.startswith("musllinux") else "libc.musl"
    own = {
        path: binary
        for path, binary in binaries.items()
        if match
        and binary.cpu == match[3]
        and not any(name.startswith(other_libc) for name in binary.libraries)
    }
    return own or binaries


def _needs(binaries: Mapping[str, HostBinary], shipped: set[str]) -> dict[str, tuple[float, str]]:
    """The lowest N of a manylinux_2_N that each binary meets, and the symbol that sets it."""
    return {
        path: max(_needs_of(binary, shipped), default=(0, "")) for path, binary in binaries.items()
    }


def _needs_of(binary: HostBinary, shipped: set[str]) -> Iterator[tuple[float, str]]:
    for library, version in binary.symbol_versions:
        if library not in shipped and not _LOADER.match(library):
            yield _first_with(version), version
    for library in binary.libraries - shipped:
        yield (
            math.inf if library.startswith("libc.musl") else LATER_LIBRARIES.get(library, 0),
            library,
        )
    for symbol in binary.imports:
        library, minor = UNPORTABLE_SYMBOLS[symbol]
        if not library or library in binary.libraries - shipped:
            yield minor, symbol
    if binary.isa_level > 1:
        yield math.inf, f"an x86-64-v{binary.isa_level} CPU"


def _first_with(symbol_version: str) -> float:
    family, _, number = symbol_version.partition("_")
    if family != "GLIBC" and family not in GUARANTEED:
        return 0
    if not re.fullmatch(r"\d+(\.\d+)+", number, re.ASCII):
        return UNNUMBERED.get(symbol_version, math.inf)
    needed = _numbers(number)
    if family == "GLIBC":
        return needed[1] if needed[0] == 2 else math.inf
    limits = GUARANTEED[family].items()
    return min((minor for minor, limit in limits if needed <= _numbers(limit)), default=math.inf)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
