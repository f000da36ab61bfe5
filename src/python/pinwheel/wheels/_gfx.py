"""AMD GPU targets: their names, and which code objects run on which."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass

from pinwheel.errors import InputError

ELF_HEADER_SIZE = 64
_EM_AMDGPU = 224
_ET_DYN = 3
_CODE_OBJECT_V4 = 2

# EF_AMDGPU_MACH, the low byte of e_flags, in LLVM's AMDGPU user guide.
# fmt: off
_PROCESSORS = {
    0x28: "801", 0x29: "802", 0x2A: "803", 0x2B: "810", 0x2C: "900", 0x2D: "902", 0x2E: "904",
    0x2F: "906", 0x30: "908", 0x31: "909", 0x32: "90c", 0x33: "1010", 0x34: "1011", 0x35: "1012",
    0x36: "1030", 0x37: "1031", 0x38: "1032", 0x39: "1033", 0x3C: "805", 0x3D: "1035",
    0x3E: "1034", 0x3F: "90a", 0x40: "940", 0x41: "1100", 0x42: "1013", 0x43: "1150",
    0x44: "1103", 0x45: "1036", 0x46: "1101", 0x47: "1102", 0x48: "1200", 0x49: "1250",
    0x4A: "1151", 0x4B: "941", 0x4C: "942", 0x4E: "1201", 0x4F: "950", 0x50: "1310",
    0x51: "9-generic", 0x52: "10-1-generic", 0x53: "10-3-generic", 0x54: "11-generic",
    0x55: "1152", 0x58: "1153", 0x59: "12-generic", 0x5A: "1251", 0x5B: "12-5-generic",
    0x5C: "1172", 0x5D: "1170", 0x5E: "1171", 0x5F: "9-4-generic", 0x57: "1154",
    0x62: "11-7-generic", 0x63: "13-generic",
}
# fmt: on
_RUNS_ON = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx94[0-2]|gfx950",
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx110[0-3]|gfx115[0-4]",
    "gfx11-7-generic": "gfx117[0-2]",
    "gfx12-generic": "gfx120[01]",
    "gfx12-5-generic": "gfx125[01]",
    "gfx13-generic": "gfx1310",
}
_PROCESSOR = re.compile(r"gfx(?:\d+(?:-\d+)?-generic|\d{2,3}[0-9a-f])")
_TARGET = re.compile(rf"({_PROCESSOR.pattern})((?::(?:xnack|sramecc)[+-])*)")


@dataclass(frozen=True)
class Target:
    processor: str
    features: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, text: str) -> Target:
        match = _TARGET.fullmatch(text.lower())
        if not match:
            raise InputError(
                f"{text!r} is not a GPU architecture",
                "name one at a time, such as gfx942 or gfx90a:xnack-.",
            )
        return cls(match[1], frozenset(match[2].split(":")[1:]))

    def runs_on(self, gpu: Target) -> bool:
        # A feature that either side leaves unsaid works both on and off.
        features = self.features | gpu.features
        return len({feature[:-1] for feature in features}) == len(features) and (
            self.processor == gpu.processor
            or bool(re.fullmatch(_RUNS_ON.get(self.processor, ""), gpu.processor))
        )

    def __str__(self) -> str:
        return ":".join([self.processor, *sorted(self.features)])


def processor_in(text: str) -> str | None:
    """The processor that a bundle entry's ID or a path names."""
    match = _PROCESSOR.search(text)
    return match[0] if match else None


def code_object_target(header: bytes, label: str) -> Target | None:
    """The target of a loadable code object, from its first bytes; None for anything else.

    `label` only names a processor that is newer than the table.
    """
    if len(header) < ELF_HEADER_SIZE or not header.startswith(b"\x7fELF\2\1"):
        return None
    abi, kind, machine, flags = struct.unpack_from("<8xB7xHH28xL", header)
    if (machine, kind) != (_EM_AMDGPU, _ET_DYN):
        return None
    known = _PROCESSORS.get(flags & 0xFF)
    processor = f"gfx{known}" if known else processor_in(label)
    # Two bits a feature: unsupported, any, off, on.
    states = {"xnack": flags >> 8 & 3, "sramecc": flags >> 10 & 3} if abi >= _CODE_OBJECT_V4 else {}
    features = frozenset(name + "-+"[state - 2] for name, state in states.items() if state >= 2)
    return Target(processor, features) if processor else None
