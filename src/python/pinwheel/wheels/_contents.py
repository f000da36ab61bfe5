"""One pass over a wheel's files, which checks RECORD and reads every binary."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from pinwheel.wheels._archive import Archive
from pinwheel.wheels._bundles import BundleError, read_bundles, starts_bundle
from pinwheel.wheels._elf import ElfError, HostBinary, read_host_binary
from pinwheel.wheels._gfx import Target, code_object_target
from pinwheel.wheels._record import RecordCheck


@dataclass
class Contents:
    record: RecordCheck
    binaries: dict[str, HostBinary] = field(default_factory=dict)
    # By path: the targets of each bundle, or of the one code object that the file is.
    gpu_code: dict[str, list[frozenset[Target]]] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)


def read_contents(archive: Archive, *, host: bool, gpu: bool) -> Contents:
    """Hash every file, and read the host binaries and the GPU code where asked to."""
    contents = Contents(RecordCheck(archive))
    for path in sorted(archive.members):
        chunks = contents.record.chunks(path)
        head = next(chunks, b"")
        if target := code_object_target(head, path):
            contents.gpu_code[path] = [frozenset([target])]
        elif (host and head.startswith(b"\x7fELF")) or (gpu and starts_bundle(head)):
            _unpack_and_read(archive, contents, path, head, chunks, gpu)
        for _ in chunks:
            pass
    return contents


def _unpack_and_read(
    archive: Archive, contents: Contents, path: str, head: bytes, rest: Iterator[bytes], gpu: bool
) -> None:
    # Reading ELF needs seeks, and each backward seek in a zip member decompresses it anew.
    try:
        with tempfile.TemporaryFile() as file:
            file.write(head)
            file.writelines(rest)
            size = file.tell()
            if starts_bundle(head):
                _read_gpu_code(contents, path, file, 0, size)
            elif binary := read_host_binary(file, size):
                contents.binaries[path] = binary
                for start, end in binary.fat_binaries if gpu else ():
                    _read_gpu_code(contents, path, file, start, end)
    except ElfError as error:
        contents.unreadable.append(f"{path} is an ELF file that cannot be read: {error}")
    except BundleError as error:
        contents.unreadable.append(f"{path} has a broken offload bundle: {error}")
    except OSError as error:
        raise archive.refusal(
            f"cannot unpack {path} to a temporary file: {error.strerror}",
            "set TMPDIR to a folder with room for it.",
        ) from error


def _read_gpu_code(contents: Contents, path: str, file: IO[bytes], start: int, end: int) -> None:
    for targets in read_bundles(file, start, end):
        contents.gpu_code.setdefault(path, []).append(targets)
