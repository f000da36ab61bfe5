"""What the flags of an instruction mean to the graph."""

from __future__ import annotations

import csv
import io
import re

from pinwheel.dockerfile.syntax import Heredoc, Instruction

_COPYING = {"chmod", "chown", "exclude", "link"}
_KNOWN = {
    "ADD": _COPYING | {"checksum", "keep-git-dir", "unpack"},
    "COPY": _COPYING | {"from", "parents"},
    "FROM": {"platform"},
    "HEALTHCHECK": {"interval", "retries", "start-interval", "start-period", "timeout"},
    "RUN": {"device", "mount", "network", "security"},
}
_MOUNT_TYPES = {"bind", "cache", "secret", "ssh", "tmpfs"}
_MOUNT_KEYS = {
    *("type", "from", "source", "src", "target", "dst", "destination", "id", "sharing", "env"),
    *("readonly", "ro", "readwrite", "rw", "required", "size", "mode", "uid", "gid"),
}
# Not in the frontend that is built into Docker 26.
_RECENT = ("device", "exclude", "parents", "security", "unpack")
_FOR_NUL = "\ud800"  # A slot holds NUL, which csv refuses before Python 3.11.


def mount_fields(value: str) -> list[str]:
    try:
        fields = next(csv.reader([value.replace("\0", _FOR_NUL)]), [])
        return [field.replace(_FOR_NUL, "\0") for field in fields]
    except csv.Error:
        return [value]


def join_fields(fields: list[str]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="").writerow(field.replace("\0", _FOR_NUL) for field in fields)
    return out.getvalue().replace(_FOR_NUL, "\0")


def mount_options(value: str) -> dict[str, str]:
    pairs = (field.partition("=") for field in mount_fields(value))
    return {"source" if key.lower() == "src" else key.lower(): text for key, _, text in pairs}


def source_names(instruction: Instruction) -> list[str]:
    """The stages, images and contexts that a COPY or a RUN names."""
    if instruction.keyword == "RUN":
        names = [mount_options(value).get("from", "") for value in instruction.flag("mount")]
    else:
        names = instruction.flag("from") if instruction.keyword == "COPY" else []
    return [name for name in names if name]


def unknown_flags(instruction: Instruction) -> list[str]:
    known = _KNOWN.get(instruction.keyword, set())
    unknown = []
    for flag in instruction.flags:
        name, _, value = flag[2:].partition("=")
        options = mount_options(value) if name == "mount" else {}
        kind = options.get("type", "bind").lower()
        if name not in known or options.keys() - _MOUNT_KEYS or kind not in _MOUNT_TYPES:
            unknown.append(flag)
    return unknown


def is_set(instruction: Instruction, name: str) -> bool:
    return any(value.lower() != "false" for value in instruction.flag(name))


def needs_recent_frontend(instruction: Instruction) -> bool:
    return (
        any(instruction.flag(name) for name in _RECENT)
        or any("env" in mount_options(value) for value in instruction.flag("mount"))
        or any(not value.isdigit() for value in instruction.flag("chmod"))
        or bool(unknown_flags(instruction))
        or any(_is_recent_heredoc(instruction.rest, doc) for doc in instruction.heredocs)
    )


def _is_recent_heredoc(line: str, heredoc: Heredoc) -> bool:
    """A blank after <<, or a #! behind tabs that <<- strips."""
    return bool(re.search(r"<<\s", line) or ("<<-" in line and re.match("\t+#!", heredoc.content)))
