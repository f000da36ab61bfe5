"""Builds wheels, ELF files and offload bundles byte by byte, apart from the code under test."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import zstandard

_MACH = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx9-4-generic": 0x5F}


def digest(data: bytes, algorithm: str = "sha256") -> str:
    raw = hashlib.new(algorithm, data).digest()
    return f"{algorithm}={base64.urlsafe_b64encode(raw).decode().rstrip('=')}"


def make_wheel(
    folder: Path,
    files: Mapping[str, bytes] | None = None,
    *,
    version: str = "1.0",
    tag: str = "py3-none-linux_x86_64",
    name: str | None = None,
    tamper: Mapping[str, bytes | None] | None = None,
) -> Path:
    """A sound wheel of `demo`. `tamper` changes files after RECORD is written; None deletes."""
    info = f"demo-{version}.dist-info"
    content: dict[str, bytes | None] = {
        "demo/__init__.py": b"answer = 42\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n\n".encode(),
        **(files or {}),
    }
    record = io.StringIO()
    rows = [(path, digest(data), len(data)) for path, data in content.items()]
    csv.writer(record).writerows([*rows, (f"{info}/RECORD", "", "")])
    content[f"{info}/RECORD"] = record.getvalue().encode()
    content.update(tamper or {})
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / (name or f"demo-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in content.items():
            if data is not None:
                archive.writestr(path, data)
    return wheel


def unpack(wheel: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _elf_header(machine: int, flags: int = 0, sections_at: int = 0, sections: int = 0) -> bytes:
    ident = b"\x7fELF\2\1\1" + (b"\x40\2" if machine == 224 else b"")
    fields = 3, machine, 1, 0, 0, sections_at, flags, 64, 56, 0, 64, sections, min(sections, 1)
    return struct.pack("<16sHHLQQQLHHHHHH", ident, *fields)


def code_object(arch: str, flags: int = 0, body: bytes = b"kernel") -> bytes:
    return _elf_header(224, _MACH.get(arch, 0xEE) | flags) + body


def bundle(*archs: str, **payloads: bytes) -> bytes:
    """A plain bundle: an empty host entry, then a code object or a given payload for each GPU."""
    code = {**{arch: code_object(arch) for arch in archs}, **payloads}
    entries = {b"host-x86_64-unknown-linux-gnu-": b""}
    entries.update({f"hipv4-amdgcn-amd-amdhsa--{a}".encode(): data for a, data in code.items()})
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    offset = 512
    for label, data in entries.items():
        head += struct.pack("<QQQ", offset, len(data), len(label)) + label
        offset += len(data)
    return head.ljust(512, b"\0") + b"".join(entries.values())


def compress(plain: bytes, version: int = 3, method: str = "zstd") -> bytes:
    data = zlib.compress(plain, 1) if method == "zlib" else zstandard.compress(plain)
    sizes = {
        1: struct.pack("<L", len(plain)),
        2: struct.pack("<LL", 24 + len(data), len(plain)),
        3: struct.pack("<QQ", 32 + len(data), len(plain)),
    }[version]
    head = b"CCOB" + struct.pack("<HH", version, method == "zstd")
    return head + sizes + hashlib.md5(plain).digest()[:8] + data


def library(
    *bundles: bytes, needs: Sequence[str] = (), of: str = "libc.so.6", machine: int = 62
) -> bytes:
    """A shared library with these bundles, which needs these symbol versions `of` a library."""
    names = [".dynstr", ".hip_fatbin", ".gnu.version_r", ".dynamic", of, *needs]
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in names)
    at = {name: strings.index(b"\0" + name.encode() + b"\0") + 1 for name in names}
    sections = [(".dynstr", 3, strings), (".dynamic", 6, struct.pack("<4Q", 1, at[of], 0, 0))]
    if bundles:
        padded = (data + bytes(-len(data) % 256) for data in bundles)
        sections.append((".hip_fatbin", 1, b"".join(padded)))
    if needs:
        table = struct.pack("<HHLLL", 1, len(needs), at[of], 16, 0)
        for index, need in enumerate(needs, 1):
            table += struct.pack("<LHHLL", 0, 0, index + 1, at[need], 16 * (index < len(needs)))
        sections.append((".gnu.version_r", 0x6FFFFFFE, table))
    body, headers = b"", bytes(64)
    for name, kind, data in sections:
        place = 64 + len(body), len(data)
        headers += struct.pack("<LLQQQQLLQQ", at[name], kind, 0, 0, *place, 1, 1, 1, 0)
        body += data
    return _elf_header(machine, 0, 64 + len(body), len(sections) + 1) + body + headers
