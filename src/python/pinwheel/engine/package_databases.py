"""Reads the files in which dpkg, apk, rpm, conda and Python note what is installed."""

from __future__ import annotations

import re
import struct
import tarfile
from collections.abc import Iterator
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Callable

from pinwheel.graph.stage_lock import plain_name

# Where a step has put the answer of the image's own rpm, which alone reads its older formats.
RPM_QUERY = ".pinwheel-rpm"
_RPM_NAME, _RPM_VERSION, _RPM_RELEASE = 1000, 1001, 1002

# Each is a `type/name`, as in a package URL, and a version.
Packages = Iterator[tuple[str, str]]


def packages_in(tar: tarfile.TarFile, scratch: Path) -> dict[str, str]:
    """The versions of each package among a stream of an image's files, joined by spaces."""
    found: dict[str, set[str]] = {}
    for member in tar:
        if not member.isdir() and (read := _reader_of(f"/{member.name}")):
            file = tar.extractfile(member) if member.isreg() else None
            for name, version in read(member.name, file.read() if file else b"", scratch):
                found.setdefault(name, set()).add(version)
    return {name: " ".join(sorted(versions)) for name, versions in sorted(found.items())}


def _reader_of(path: str) -> Callable[[str, bytes, Path], Packages] | None:
    return next((read for pattern, read in READERS.items() if fnmatchcase(path, pattern)), None)


def _paragraphs(data: bytes) -> Iterator[dict[str, str]]:
    for block in re.split(r"\r?\n\r?\n", data.decode(errors="replace")):
        yield dict(re.findall(r"(?m)^(\w+):[ \t]*(.*?)\s*?$", block)[::-1])


def _dpkg(_: str, data: bytes, __: Path) -> Packages:
    for fields in _paragraphs(data):
        # In each other state, such as `unpacked`, a package's files are there.
        is_gone = fields.get("Status", "").endswith(("not-installed", "config-files"))
        if "Package" in fields and not is_gone:
            yield f"deb/{fields['Package']}", fields.get("Version", "")


def _apk(_: str, data: bytes, __: Path) -> Packages:
    return ((f"apk/{one['P']}", one.get("V", "")) for one in _paragraphs(data) if "P" in one)


def _python(path: str, data: bytes, _: Path) -> Packages:
    fields = next(_paragraphs(data))
    if "Name" in fields and "Version" in fields:
        yield f"pypi/{plain_name(fields['Name'])}", fields["Version"]
    elif folder := re.search(r"([^/-]+)-([^/-]+)[^/]*\.(?:dist|egg)-info", path):  # It is a link.
        yield f"pypi/{plain_name(folder[1])}", folder[2]


def _conda(path: str, *_: object) -> Packages:
    """conda itself finds a package's record by this name."""
    if record := re.search(r"conda-meta/([^/]+)-([^/-]+)-[^/-]+\.json$", path):
        yield f"conda/{record[1]}", record[2]


def _rpm_query(_: str, data: bytes, __: Path) -> Packages:
    rows = re.findall(r"(\S+) (\S+)", data.decode(errors="replace"))
    return ((f"rpm/{name}", version) for name, version in rows)


def _rpm(_: str, data: bytes, scratch: Path) -> Packages:
    import sqlite3  # Slow to import, and every build reads this file.

    (copy := scratch / "rpmdb.sqlite").write_bytes(data)
    database = sqlite3.connect(f"{copy.absolute().as_uri()}?immutable=1", uri=True)
    with closing(database), suppress(sqlite3.DatabaseError):  # rpm finds nothing there either.
        for (header,) in database.execute("SELECT blob FROM Packages"):
            name, version, release = _rpm_texts(header, _RPM_NAME, _RPM_VERSION, _RPM_RELEASE)
            yield f"rpm/{name}", f"{version}-{release}"


def _rpm_texts(header: bytes, *tags: int) -> list[str]:
    """A header is two counts, an index of 16 bytes for each tag, and then the values."""
    end = 8 + 16 * int.from_bytes(header[:4], "big")
    starts = {tag: end + at for tag, _, at, _ in struct.iter_unpack(">IIiI", header[8:end])}
    texts = (header[starts[tag] : header.index(0, starts[tag])] for tag in tags)
    return [text.decode(errors="replace") for text in texts]


# By a pattern of paths, as `find -path` takes it.
READERS: dict[str, Callable[[str, bytes, Path], Packages]] = {
    "*/lib/dpkg/status": _dpkg,
    "*/lib/dpkg/status.d/*": _dpkg,
    "*/lib/apk/db/installed": _apk,
    "*/rpm/rpmdb.sqlite": _rpm,
    f"/{RPM_QUERY}": _rpm_query,
    "*/conda-meta/*.json": _conda,
    "*.dist-info/METADATA": _python,
    "*.egg-info/PKG-INFO": _python,
    "*/EGG-INFO/PKG-INFO": _python,
    "*.egg-info": _python,
}
