"""RECORD: the hash and size of every file of a wheel."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import posixpath
from collections.abc import Iterable, Iterator

from pinwheel.wheels._archive import Archive

# RECORD cannot list its own hash, nor those of its signatures.
_UNHASHED = ("RECORD", "RECORD.jws", "RECORD.p7s")
# The wheel format asks for SHA-256 or better.
_ALGORITHMS = {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b"}


class RecordCheck:
    """Compares files with RECORD while they stream past, so that each is unpacked once."""

    def __init__(self, archive: Archive) -> None:
        self.problems: list[str] = []
        self.sha256: dict[str, str] = {}
        self._archive = archive
        self._unhashed = {f"{archive.dist_info}/{name}" for name in _UNHASHED}
        self._rows = self._read_rows()

    def chunks(self, member: str) -> Iterator[bytes]:
        """The member's content. It is checked once the last chunk has been taken."""
        if member in self._unhashed:
            yield from self._archive.chunks(member)
            return
        row = (self._rows or {}).get(member)
        algorithm = row[0].partition("=")[0] if row else ""
        hashes = {name: hashlib.new(name) for name in {"sha256", algorithm} & _ALGORITHMS}
        for chunk in self._archive.chunks(member):
            for state in hashes.values():
                state.update(chunk)
            yield chunk
        found = {name: _encode(name, state.digest()) for name, state in hashes.items()}
        self.sha256[member] = found["sha256"]
        size = self._archive.members[member].file_size
        if row is None:
            if self._rows is not None:
                self.problems.append(f"RECORD does not list {member}")
        elif algorithm not in found:
            self.problems.append(f"RECORD has no SHA-256 or stronger hash for {member}")
        elif row[0].rstrip("=") != found[algorithm]:
            self.problems.append(wrong_hash(member))
        elif row[1] not in ("", str(size)):
            self.problems.append(f"RECORD gives {member} {row[1]} bytes, but it has {size}")

    def _read_rows(self) -> dict[str, tuple[str, str]] | None:
        if f"{self._archive.dist_info}/RECORD" not in self._archive.members:
            self.problems.append("RECORD is missing")
            return None
        rows: dict[str, tuple[str, str]] = {}
        try:
            text = self._archive.read_metadata("RECORD").decode()
            for line, row in enumerate(csv.reader(io.StringIO(text, newline="")), 1):
                if len(row) != 3:
                    if row:
                        self.problems.append(f"RECORD line {line} is not path,hash,size")
                elif (path := posixpath.normpath(row[0])) in rows:
                    self.problems.append(f"RECORD lists {row[0]} twice")
                elif path in self._archive.members:
                    rows[path] = row[1], row[2]
                elif not self._lists_a_folder(path=row[0], digest=row[1]):
                    self.problems.append(f"RECORD lists {row[0]}, which is not in the wheel")
        except (UnicodeDecodeError, csv.Error) as error:
            self.problems.append(f"RECORD is not CSV in UTF-8 ({error})")
            return None
        return rows

    def _lists_a_folder(self, path: str, digest: str) -> bool:
        """Some packers list their folders, with no hash or with that of no bytes."""
        if path in self._archive.folder_entries:
            return True
        has_files = any(name.startswith(path) for name in self._archive.members)
        return path.endswith("/") and has_files and not digest


def wrong_hash(member: str) -> str:
    return f"RECORD has the wrong hash for {member}"


def sha256_of(data: bytes) -> str:
    return _encode("sha256", hashlib.sha256(data).digest())


def render_record(path: str, files: Iterable[tuple[str, str, int]]) -> bytes:
    """A RECORD that is to be stored at `path`, from each file's path, hash and size."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*files, (path, "", "")])
    return text.getvalue().encode()


def _encode(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
