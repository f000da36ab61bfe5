"""What METADATA, WHEEL and the folder names say a wheel is."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from pinwheel.wheels._archive import Archive
from pinwheel.wheels._name import expand_tags, parse_version

_END_OF_HEADERS = re.compile(rb"^\r?\n|\Z", re.MULTILINE)


def header_values(document: bytes, name: str) -> list[str]:
    head, _ = _split(document)
    return [value.decode(errors="replace").strip() for value in _header(name).findall(head)]


def set_header(document: bytes, name: str, values: Sequence[str]) -> bytes:
    """Replace a header in place. The email package would refold the others and the description."""
    head, body = _split(document)
    newline = "\r\n" if head.endswith(b"\r\n") else "\n"
    if not head.endswith(b"\n"):
        head += newline.encode()
    first = _header(name).search(head)
    at = first.start() if first else len(head)
    lines = "".join(f"{name}: {value}{newline}" for value in values).encode()
    return head[:at] + lines + _header(name).sub(b"", head[at:]) + body


def data_folders(archive: Archive) -> list[str]:
    # A package may be called `x.data`; an installer's folder has a version in its name.
    return [folder for folder in archive.folders(".data") if "-" in folder]


def disagreements(archive: Archive, *, retaggable: bool = True) -> Iterator[str]:
    """Where the contents contradict the file name.

    Without `retaggable`, only where an installer would mind: a retag rewrites the rest.
    """
    name = archive.name

    def same_project(text: str) -> bool:
        return canonicalize_name(text) == canonicalize_name(name.project)

    def same_version(text: str) -> bool:
        version = parse_version(text)
        if version is None or retaggable:
            return version == name.version
        return parse_version(version.public) == parse_version(name.version.public)

    metadata = archive.read_metadata("METADATA")
    for header, claim, same in (
        ("Name", name.project, same_project),
        ("Version", name.version, same_version),
    ):
        values = header_values(metadata, header)
        if not values or not same(values[0]) or (retaggable and len(values) > 1):
            yield f"the file name says {claim}, but METADATA has {_quote(header, values)}"

    data = data_folders(archive)
    if len(data) > 1:
        yield f"there are several .data folders: {', '.join(data)}"
    if not retaggable:
        return
    for folder in (archive.dist_info, *data):
        project, _, version = folder.rpartition(".")[0].rpartition("-")
        if not (same_project(project) and same_version(version)):
            yield f"the file name says {name.project}-{name.version}, but a folder is {folder}"

    wheel = archive.read_metadata("WHEEL")
    values = header_values(wheel, "Tag")
    if {tag for value in values for tag in expand_tags(value)} != set(name.tags):
        yield f"the file name says {', '.join(name.tags)}, but WHEEL has {_quote('Tag', values)}"
    values = header_values(wheel, "Build")
    if values != ([name.build] if name.build else []):
        claim = f"build {name.build}" if name.build else "no build"
        yield f"the file name says {claim}, but WHEEL has {_quote('Build', values)}"


def other_pythons(archive: Archive) -> Iterator[str]:
    """A Python or ABI that only the file name claims. Installers believe the name."""
    values = header_values(archive.read_metadata("WHEEL"), "Tag")
    inner = {tag.rpartition("-")[0] for value in values for tag in expand_tags(value)}
    if inner != {tag.rpartition("-")[0] for tag in archive.name.tags}:
        claim = ", ".join(archive.name.tags)
        yield f"the file name says {claim}, but WHEEL has {_quote('Tag', values)}"


def _header(name: str) -> re.Pattern[bytes]:
    return re.compile(rb"^%b:(.*(?:\n[ \t].*)*)\n?" % name.encode(), re.IGNORECASE | re.MULTILINE)


def _split(document: bytes) -> tuple[bytes, bytes]:
    at = next(_END_OF_HEADERS.finditer(document)).start()
    return document[:at], document[at:]


def _quote(header: str, values: Sequence[str]) -> str:
    return f"{header}: {', '.join(values)}" if values else f"no {header}"
