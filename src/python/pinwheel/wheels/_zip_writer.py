"""Write a zip file from members that are already compressed.

zipfile can only recompress, which is slow and makes the output depend on the machine's zlib.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO
from zipfile import ZIP_STORED

# A size or offset from here on is written in the Zip64 form. Some readers take the field as signed.
_ZIP64_FROM = 1 << 31
_SEE_ZIP64 = 0xFFFFFFFF
_MADE_ON_UNIX = 3 << 8
_UTF8_NAME = 0x800
_JANUARY_1980 = 0x21


@dataclass(frozen=True)
class Member:
    path: str
    executable: bool
    method: int
    crc: int
    size: int
    compressed_size: int
    compressed: Iterable[bytes]

    @classmethod
    def stored(cls, path: str, data: bytes) -> Member:
        return cls(path, False, ZIP_STORED, zlib.crc32(data), len(data), len(data), [data])


def write_zip(out: IO[bytes], members: Iterable[Member]) -> None:
    directory = []
    for member in members:
        local, central = _headers(member, out.tell())
        out.write(local)
        out.writelines(member.compressed)
        directory.append(central)
    start = out.tell()
    out.writelines(directory)
    end = out.tell()
    count, size = len(directory), end - start
    if count >= 0xFFFF or end >= _ZIP64_FROM:
        out.write(struct.pack("<4sQHH8x4Q", b"PK\6\6", 44, 45, 45, count, count, size, start))
        out.write(struct.pack("<4s4xQL", b"PK\6\7", end, 1))
        count, size, start = 0xFFFF, _SEE_ZIP64, _SEE_ZIP64
    out.write(struct.pack("<4s4xHHLL2x", b"PK\5\6", count, count, size, start))


def _headers(member: Member, offset: int) -> tuple[bytes, bytes]:
    name = member.path.encode()
    size, compressed_size = member.size, member.compressed_size
    version, local_extra, central_extra = 20, b"", b""
    if max(size, compressed_size, offset) >= _ZIP64_FROM:
        version = 45
        local_extra = struct.pack("<HH2Q", 1, 16, size, compressed_size)
        central_extra = struct.pack("<HH3Q", 1, 24, size, compressed_size, offset)
        size = compressed_size = offset = _SEE_ZIP64
    shared = struct.pack("<HHH2xH", version, _UTF8_NAME, member.method, _JANUARY_1980)
    shared += struct.pack("<LLLH", member.crc, compressed_size, size, len(name))
    mode = 0o100755 if member.executable else 0o100644
    local = b"PK\3\4" + shared + struct.pack("<H", len(local_extra))
    central = b"PK\1\2" + struct.pack("<H", _MADE_ON_UNIX | version) + shared
    central += struct.pack("<H6xLL", len(central_extra), mode << 16, offset)
    return local + name + local_extra, central + name + central_extra
