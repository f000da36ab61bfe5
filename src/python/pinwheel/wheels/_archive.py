"""Read a wheel's zip file in bounded memory, refusing one that is damaged or unsafe to unpack."""

from __future__ import annotations

import posixpath
import re
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from pinwheel.errors import InputError
from pinwheel.wheels._name import WheelName

_CHUNK = 1 << 20
_METADATA_LIMIT = 32 << 20
_ENCRYPTED = 0x1
_SIGNATURE = b"PK\3\4"
_ZIP_ERRORS = (BadZipFile, EOFError, OSError, RuntimeError, ValueError, struct.error, zlib.error)
_REBUILD = "build the wheel again."


class Archive:
    def __init__(self, path: Path, file: IO[bytes], as_installers: bool = False) -> None:
        """Opens a wheel.

        With `as_installers`, what pip and uv both unpack is read as they read it.
        """
        self.path, self._as_installers = path, as_installers
        self.name = WheelName.of(path)
        self._file = file
        with self._reading("its table of contents"):
            self._zip = ZipFile(file)
            entries = self._zip.infolist()
            # A wheel cut just after a zip file that it holds would open as that inner file.
            file.seek(0)
            has_preamble = as_installers and file.read(len(_SIGNATURE)) != _SIGNATURE
            if min((entry.header_offset for entry in entries), default=0) and not has_preamble:
                raise BadZipFile("it does not describe the whole file")
        self.members = self._checked_files(entries)
        self.folder_entries = {entry.filename for entry in entries if entry.is_dir()}
        self.dist_info = self._find_dist_info()

    def chunks(self, member: str) -> Iterator[bytes]:
        """The content of a member, checked against its CRC and size at the end."""
        entry, size = self.members[member], 0
        with self._reading(member), self._zip.open(entry) as stream:
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                yield chunk
            if size != entry.file_size:
                raise BadZipFile(f"{size} bytes instead of {entry.file_size}")

    def compressed_chunks(self, member: str) -> Iterator[bytes]:
        """The bytes of a member as the zip file stores them, unchecked."""
        entry = self.members[member]
        with self._reading(member):
            self._file.seek(entry.header_offset)
            name_size, extra_size = struct.unpack("<26xHH", self._file.read(30))
            self._file.seek(name_size + extra_size, 1)
            for done in range(0, entry.compress_size, _CHUNK):
                size = min(_CHUNK, entry.compress_size - done)
                chunk = self._file.read(size)
                if len(chunk) != size:
                    raise EOFError("it ends early")
                yield chunk

    def read_metadata(self, name: str) -> bytes:
        member = f"{self.dist_info}/{name}"
        if self.members[member].file_size > _METADATA_LIMIT:
            raise self.refusal(f"{member} is larger than {_METADATA_LIMIT >> 20} MiB", _REBUILD)
        return b"".join(self.chunks(member))

    def refusal(self, cause: str, fix: str) -> InputError:
        return InputError(cause, fix, str(self.path))

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except _ZIP_ERRORS as error:
            raise self.refusal(
                f"the wheel is truncated or damaged: cannot read {what} ({error})",
                "download or build it again.",
            ) from error

    def _checked_files(self, entries: list[ZipInfo]) -> dict[str, ZipInfo]:
        files: dict[str, ZipInfo] = {}
        for entry in entries:
            path, fault = posixpath.normpath(entry.filename), _fault(entry)
            if not fault and not self._as_installers:
                fault = "appears twice" if path in files else _oddity(entry)
            if fault:
                raise self.refusal(f"the path {entry.orig_filename!r} {fault}", _REBUILD)
            if not entry.is_dir():
                files[path] = entry
        for path in files:
            while path := path.rpartition("/")[0]:
                if path in files:
                    raise self.refusal(f"the path {path!r} is a file and a folder", _REBUILD)
        return files

    def _find_dist_info(self) -> str:
        found = self.folders(".dist-info")
        if len(found) != 1:
            raise self.refusal(
                f"a wheel has one .dist-info folder, and this has {', '.join(found) or 'none'}",
                _REBUILD,
            )
        for name in ("METADATA", "WHEEL"):
            if f"{found[0]}/{name}" not in self.members:
                raise self.refusal(f"{found[0]}/{name} is missing", _REBUILD)
        return found[0]

    def folders(self, suffix: str) -> list[str]:
        """The top-level folders whose names end in `suffix`."""
        tops = {path.partition("/")[0] for path in self.members if "/" in path}
        return sorted(top for top in tops if top.endswith(suffix))


@contextmanager
def open_wheel(path: Path, as_installers: bool = False) -> Iterator[Archive]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(
            f"cannot read the wheel: {error.strerror}", "give the path of a .whl file.", str(path)
        ) from error
    with file:
        yield Archive(path, file, as_installers)


def _fault(entry: ZipInfo) -> str | None:
    # zipfile cuts `filename` at a NUL; another unpacker may not.
    path = entry.orig_filename
    parts = re.split(r"[/\\]", path.removesuffix("/"))
    if ".." in parts or re.match(r"[/\\]|[A-Za-z]:", path):
        return "leaves the wheel's root"
    if re.search(r"[\x00-\x1f]", path) or path != entry.filename:
        return "is not a plain relative path"
    if entry.flag_bits & _ENCRYPTED:
        return "is encrypted"
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        return "is compressed by a method other than deflate"
    return None


def _oddity(entry: ZipInfo) -> str | None:
    """What the wheel format forbids, and installers let pass. They unpack a link as a file."""
    parts = entry.filename.removesuffix("/").split("/")
    if "" in parts or "." in parts:
        return "is not a plain relative path"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "is a symbolic link, which a wheel cannot hold"
    return None
