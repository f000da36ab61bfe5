"""Which platform tags a wheel's binaries meet."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from pinwheel.wheels._elf import HostBinary

_ALIASES = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_LINUX = re.compile(r"(linux|musllinux_\d+_\d+|manylinux_2_(\d+)|manylinux(?:1|2010|2014))_(\w+)")

# For each library, the newest symbol version that manylinux_2_N guarantees, by N.
# These are the limits of auditwheel 6.8's policies for x86_64.
# fmt: off
_GUARANTEED = {
    "GLIBCXX": {
        5: "3.4.8", 12: "3.4.13", 17: "3.4.19", 24: "3.4.22", 27: "3.4.24", 31: "3.4.28",
        34: "3.4.29", 35: "3.4.30", 39: "3.4.33",
    },
    "CXXABI": {
        5: "1.3.1", 12: "1.3.3", 17: "1.3.7", 24: "1.3.10", 27: "1.3.11", 31: "1.3.12",
        34: "1.3.13", 39: "1.3.15",
    },
    "GCC": {5: "4.2.0", 12: "4.3.0", 17: "4.8.0", 27: "7.0.0", 35: "12.0.0", 39: "14.0.0"},
    "LIBATOMIC": {24: "1.2"},
    "ZLIB": {12: "1.2.2.4", 17: "1.2.5.2", 27: "1.2.9", 37: "1.2.12"},
}
# fmt: on
_UNNUMBERED = {"CXXABI_TM_1": 17, "CXXABI_FLOAT128": 24, "GLIBC_ABI_DT_RELR": 36}


def is_linux(platform: str) -> bool:
    return bool(_LINUX.fullmatch(platform))


def unmet(platform: str, binaries: Mapping[str, HostBinary]) -> Iterator[str]:
    """Why the binaries do not meet one platform tag."""
    match = _LINUX.fullmatch(platform)
    needs = _needs(binaries)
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
    """The lowest tag that the binaries could meet. `unmet` says whether they do."""
    cpus = [binary.cpu for binary in binaries.values()]
    if not cpus:
        cpus = [match[3] for match in map(_LINUX.fullmatch, current) if match]
    if not cpus:
        return ".".join(current)
    # Installers know no older tags than these.
    oldest = 5 if cpus[0] in ("x86_64", "i686") else 17
    minors = [int(minor) for minor, _ in _needs(binaries).values() if minor < math.inf]
    return f"manylinux_2_{max([oldest, *minors])}_{cpus[0]}"


def _needs(binaries: Mapping[str, HostBinary]) -> dict[str, tuple[float, str]]:
    """For each binary, the lowest N of a manylinux_2_N that it meets, and the need that sets it."""
    shipped = {path.rpartition("/")[2] for path in binaries}
    result = {}
    for path, binary in binaries.items():
        needs = [(_first_with(v), v) for lib, v in binary.symbol_versions if lib not in shipped]
        needs += [(math.inf, lib) for lib in binary.libraries if lib.startswith("libc.musl")]
        needs += [(math.inf, f"an x86-64-v{binary.isa_level} CPU")] * (binary.isa_level > 1)
        result[path] = max(needs, default=(0, ""))
    return result


def _first_with(symbol_version: str) -> float:
    family, _, number = symbol_version.partition("_")
    if family != "GLIBC" and family not in _GUARANTEED:
        return 0
    if not re.fullmatch(r"\d+(\.\d+)+", number, re.ASCII):
        return _UNNUMBERED.get(symbol_version, math.inf)
    needed = _numbers(number)
    if family == "GLIBC":
        return needed[1] if needed[0] == 2 else math.inf
    limits = _GUARANTEED[family].items()
    return min((minor for minor, limit in limits if needed <= _numbers(limit)), default=math.inf)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
