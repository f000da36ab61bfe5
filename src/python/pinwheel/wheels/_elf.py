"""What an ELF file asks of the machine that loads it, and where it keeps GPU code."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from elftools.elf.elffile import ELFFile

from pinwheel.wheels._policies import UNPORTABLE_SYMBOLS

# (e_machine, bits, little-endian) to the name in a platform tag.
_CPUS = {
    ("EM_X86_64", 64, True): "x86_64",
    ("EM_386", 32, True): "i686",
    ("EM_AARCH64", 64, True): "aarch64",
    ("EM_ARM", 32, True): "armv7l",
    ("EM_PPC64", 64, True): "ppc64le",
    ("EM_PPC64", 64, False): "ppc64",
    ("EM_S390", 64, False): "s390x",
    ("EM_RISCV", 64, True): "riscv64",
    ("EM_LOONGARCH", 64, True): "loongarch64",
}
_ISA_NEEDED = 0xC0008002  # GNU_PROPERTY_X86_ISA_1_NEEDED, with one bit for each level.
_NOTE_HEADER_SIZE = 16
_HEADER_SIZE = 52  # Of a 32-bit file.


class ElfError(Exception):
    pass


@dataclass(frozen=True)
class HostBinary:
    cpu: str
    libraries: frozenset[str]
    # Such as ("libc.so.6", "GLIBC_2.34").
    symbol_versions: frozenset[tuple[str, str]]
    # The start and end offsets of each .hip_fatbin section.
    fat_binaries: tuple[tuple[int, int], ...]
    isa_level: int = 1  # As the 3 of x86-64-v3.
    has_kpack: bool = False  # Its GPU code was moved out, into .kpack files.
    imports: frozenset[str] = frozenset()  # Those of `UNPORTABLE_SYMBOLS` that it needs.


def read_host_binary(file: IO[bytes], size: int) -> HostBinary | None:
    """Reads an ELF file.

    None for one that no CPU loads, such as an object file or another vendor's kernel.
    """
    # pyelftools has annotations in some of the versions that we support, and not in others.
    parse: Any = ELFFile
    file.seek(0)
    if size < _HEADER_SIZE or not re.match(rb"\x7fELF[\1\2]{2}", file.read(6)):
        return None
    try:
        return _read(parse(file), size)
    # On damaged input pyelftools raises nearly every built-in exception besides its own.
    except Exception as error:
        raise ElfError(str(error) or type(error).__name__) from error


def _read(elf: Any, size: int) -> HostBinary | None:
    cpu = _CPUS.get((elf["e_machine"], elf.elfclass, elf.little_endian))
    if not cpu or elf["e_type"] not in ("ET_DYN", "ET_EXEC"):
        return None
    if not elf.num_sections():
        return _read_stripped(elf, cpu)
    libraries: set[str] = set()
    versions: set[tuple[str, str]] = set()
    fat_binaries, isa_level, has_kpack, imports = [], 1, False, frozenset[str]()
    for section in elf.iter_sections():
        if section["sh_type"] == "SHT_DYNAMIC":
            libraries.update(tag.needed for tag in section.iter_tags("DT_NEEDED"))
        elif section["sh_type"] == "SHT_GNU_verneed":
            versions.update(_symbol_versions(section))
        elif section["sh_type"] == "SHT_DYNSYM":
            imports = _unportable_imports(section)
        elif section.name == ".note.gnu.property" and cpu == "x86_64":
            isa_level = _isa_level(section.data())
        elif section.name == ".rocm_kpack_ref":
            has_kpack = True
        elif section.name == ".hip_fatbin" and section["sh_type"] != "SHT_NOBITS":
            start, end = section["sh_offset"], section["sh_offset"] + section["sh_size"]
            if end > size:
                raise ElfError(".hip_fatbin runs past the end of the file")
            fat_binaries.append((start, end))
    fat = () if has_kpack else tuple(fat_binaries)
    needs = frozenset(libraries), frozenset(versions)
    return HostBinary(cpu, *needs, fat, isa_level, has_kpack, imports)


def _read_stripped(elf: Any, cpu: str) -> HostBinary:
    """A file without section headers, as `sstrip` and UPX leave it, read as the loader does."""
    libraries, versions, isa_level = set[str](), set[tuple[str, str]](), 1
    for segment in elf.iter_segments():
        if segment["p_type"] == "PT_GNU_PROPERTY" and cpu == "x86_64":
            isa_level = _isa_level(segment.data())
        if segment["p_type"] != "PT_DYNAMIC":
            continue
        libraries.update(tag.needed for tag in segment.iter_tags("DT_NEEDED"))
        strings, order = segment.get_table_offset("DT_STRTAB")[1], "<" if elf.little_endian else ">"
        start = segment.get_table_offset("DT_VERNEED")[1]
        for at, (library, first, _) in _chain(elf.stream, start, f"{order}4xLLL"):
            for _, (version, _) in _chain(elf.stream, at + first, f"{order}8xLL"):
                names = (_text_at(elf.stream, strings + name) for name in (library, version))
                versions.add((next(names), next(names)))
    return HostBinary(cpu, frozenset(libraries), frozenset(versions), (), isa_level)


def _chain(file: IO[bytes], at: int | None, layout: str) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records whose last field is the distance to the next, or 0. Each comes with its offset."""
    while at:
        file.seek(at)
        fields = struct.unpack(layout, file.read(struct.calcsize(layout)))
        yield at, fields
        at = fields[-1] and at + fields[-1]


def _text_at(file: IO[bytes], at: int) -> str:
    file.seek(at)
    return file.read(256).partition(b"\0")[0].decode(errors="replace")


def _unportable_imports(section: Any) -> frozenset[str]:
    # Walking a large library's symbols takes seconds, and nearly all have none of these names.
    strings = section.stringtable.data()
    if not any(f"{name}\0".encode() in strings for name in UNPORTABLE_SYMBOLS):
        return frozenset()
    names = (s.name for s in section.iter_symbols() if s["st_shndx"] == "SHN_UNDEF")
    return frozenset(name for name in names if name in UNPORTABLE_SYMBOLS)


def _isa_level(note: bytes) -> int:
    """The x86-64 level that a note asks for.

    Each property is a type, a size, and a value that is padded to eight bytes.
    """
    offset = _NOTE_HEADER_SIZE
    while offset + 12 <= len(note):
        kind, size, value = struct.unpack_from("<LLL", note, offset)
        if kind == _ISA_NEEDED:
            return max(int(value).bit_length(), 1)
        offset += 8 + (size + 7) // 8 * 8
    return 1


def _symbol_versions(section: Any) -> Iterator[tuple[str, str]]:
    # Stop where the chains end, as the loader does: pyelftools trusts counts of up to 2**32.
    for library, versions in section.iter_versions():
        for version in versions:
            yield library.name, version.name
            if not version["vna_next"]:
                break
        if not library["vn_next"]:
            break
