"""Clang offload bundles, in which a HIP binary carries one code object for each GPU.

A plain bundle is a magic string, a count, and an (offset, size, ID) for each entry. A compressed
one ("CCOB") is a header and a plain bundle in zlib or zstd. The linker concatenates one bundle for
each source file, padded with zeros. See LLVM's clang/lib/Driver/OffloadBundler.cpp.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import zstandard

from pinwheel.wheels._gfx import ELF_HEADER_SIZE, Target, code_object_target, processor_in

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
# By version, after the magic, version and method: [total size,] uncompressed size, hash.
_SIZES = {1: "<L8x", 2: "<LL8x", 3: "<QQ8x"}
_ZLIB, _ZSTD = 0, 1
_MAX_ENTRIES = _MAX_ID = 4096


class BundleError(Exception):
    pass


def starts_bundle(head: bytes) -> bool:
    # Four letters alone could open a text file; a version's high byte is zero.
    return head.startswith(_PLAIN) or (head.startswith(_COMPRESSED) and head[5:6] == b"\0")


def read_bundles(file: IO[bytes], start: int, end: int) -> Iterator[frozenset[Target]]:
    """The targets that have a code object, for each bundle between two offsets."""
    while (start := _skip_padding(file, start, end)) < end:
        file.seek(start)
        compressed = file.read(len(_COMPRESSED)) == _COMPRESSED
        read = _read_compressed if compressed else _read_plain
        targets, size = read(_Slice(file, start, end))
        yield targets
        start += size


class _Slice:
    """Part of a file, read forwards."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self.size = end - start
        self.position = 0
        self._file = file
        file.seek(start)

    def read(self, count: int) -> bytes:
        data = self._file.read(min(count, self.size - self.position))
        self.position += len(data)
        return data

    def skip(self, count: int) -> None:
        self._file.seek(count, 1)
        self.position += count


class _Decompressed:
    """The content of a compressed stream, read forwards and never held whole."""

    def __init__(self, source: _Slice, method: int, size: int) -> None:
        self.size = size
        self.position = 0
        self._source = source
        self._pending = memoryview(b"")
        # zstandard cannot cap its output, so cap the input: a step expands to 16 MiB at most.
        self._codec: Any
        if method == _ZLIB:
            self._codec, self._step = zlib.decompressobj(), 16384
        elif method == _ZSTD:
            self._codec, self._step = zstandard.ZstdDecompressor().decompressobj(), 512
        else:
            raise BundleError(f"compression method {method} is unknown")

    def read(self, count: int) -> bytes:
        return b"".join(self._take(count))

    def skip(self, count: int) -> None:
        for _ in self._take(count):
            pass

    def finish(self) -> int:
        """Check the rest of the stream, and return the offset in the source at which it ends."""
        self.skip(self.size - self.position)
        if self.position != self.size or self.read(1):
            raise BundleError(f"it does not decompress to the {self.size} bytes that it declares")
        return self._source.position - len(self._codec.unused_data)

    def _take(self, count: int) -> Iterator[memoryview]:
        while count and (self._pending or not self._codec.eof):
            if not self._pending:
                self._pending = memoryview(self._decompress_step())
            part, self._pending = self._pending[:count], self._pending[count:]
            count -= len(part)
            self.position += len(part)
            yield part

    def _decompress_step(self) -> bytes:
        data = self._source.read(self._step)
        if not data:
            raise BundleError("it is cut short")
        try:
            return bytes(self._codec.decompress(data))
        except (zlib.error, zstandard.ZstdError) as error:
            raise BundleError(f"it does not decompress ({error})") from error


def _read_plain(source: _Slice | _Decompressed) -> tuple[frozenset[Target], int]:
    if source.read(len(_PLAIN)) != _PLAIN:
        raise BundleError("it starts with no known magic string")
    (count,) = _unpack(source, "<Q")
    if count > _MAX_ENTRIES:
        raise BundleError(f"it declares {count} entries")
    entries = []
    for _ in range(count):
        offset, size, id_size = _unpack(source, "<QQQ")
        if id_size > _MAX_ID:
            raise BundleError(f"it declares an ID of {id_size} bytes")
        (label,) = _unpack(source, f"{id_size}s")
        entries.append((offset, size, label.decode(errors="replace")))
    end = max([source.position, *(offset + size for offset, size, _ in entries)])
    if end > source.size:
        raise BundleError("it is cut short")

    targets = set()
    for offset, size, label in sorted(entries):
        claimed = processor_in(label)
        if not claimed or size < ELF_HEADER_SIZE:
            continue
        if offset < source.position:
            raise BundleError(f"the entry {label} overlaps another")
        source.skip(offset - source.position)
        target = code_object_target(source.read(ELF_HEADER_SIZE), label)
        if target and target.processor != claimed:
            raise BundleError(f"the entry {label} holds code for {target.processor}")
        if target:
            targets.add(target)
    return frozenset(targets), end


def _read_compressed(source: _Slice) -> tuple[frozenset[Target], int]:
    version, method = _unpack(source, "<4xHH")
    if version not in _SIZES:
        raise BundleError(f"CCOB version {version} is unknown")
    *total, size = _unpack(source, _SIZES[version])
    content = _Decompressed(source, method, size)
    targets, _ = _read_plain(content)
    # Version 1 has no total size, and "CCOB" can occur in compressed data: only the codec knows.
    end = content.finish()
    if total and total[0] != end:
        raise BundleError(f"it declares {total[0]} bytes, but has {end}")
    return targets, end


def _unpack(source: _Slice | _Decompressed, layout: str) -> tuple[Any, ...]:
    try:
        return struct.unpack(layout, source.read(struct.calcsize(layout)))
    except struct.error as error:
        raise BundleError("it is cut short") from error


def _skip_padding(file: IO[bytes], start: int, end: int) -> int:
    file.seek(start)
    while block := file.read(min(8192, end - start)):
        rest = block.lstrip(b"\0")
        start += len(block) - len(rest)
        if rest:
            return start
    return end
