"""A working checkout as a pin's files: with its edits and submodules, less what git ignores."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.sources.context import tree
from pinwheel.sources.context.hashes import Hashes
from pinwheel.sources.context.kept_copy import Part
from pinwheel.sources.git.command import complaint, run_git


def read(root: Path, has_submodules: bool, hashes: Hashes) -> Part:
    """The modes are those of a pin, whatever the umask."""
    paths = tree.with_parents(_paths(root, has_submodules))
    # Git lists a file that was deleted, and one below a folder that a link has replaced.
    links = {path for path in map(os.path.dirname, paths) if os.path.islink(root / path)} - {""}
    places = {
        path: place
        for path in paths
        if os.path.lexists(place := os.path.join(root, path))
        and not (links and links & tree.with_parents([os.path.dirname(path)]))
    }
    entries = {path: _as_in_git(entry) for path, entry in hashes.entries(places).items()}
    return Part(root, {path: entry for path, entry in entries.items() if entry}, hashes.times)


def empty_submodules(part: Part) -> list[str]:
    if ".gitmodules" not in part.entries:
        return []
    parents = set(map(os.path.dirname, part.entries))
    return sorted(p for p, e in part.entries.items() if e.startswith("folder") and p not in parents)


def _as_in_git(entry: str) -> str:
    """An entry as git would keep it. Empty for a device or a pipe."""
    kind, _, rest = entry.partition(" ")
    if kind == "file":
        mode, content, *_ = rest.split(" ")
        return f"file {755 if int(mode, 8) & 0o100 else 644} {content}"
    return {"folder": "folder 755", "link": entry}.get(kind, "")


def _paths(root: Path, has_submodules: bool) -> Iterator[str]:
    # 1 means inside a checkout, and not ignored there. Git would list nothing of an ignored folder.
    is_top = os.path.lexists(root / ".git")
    if not is_top and run_git("-C", root, "check-ignore", "--quiet", ".").returncode != 1:
        yield from (path for path in tree.walk(root) if ".git" not in path.split("/"))
        return
    listed = run_git("-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if listed.returncode:
        raise InputError(f"git cannot list its files: {complaint(listed)}.", "", str(root))
    for name in (name.rstrip("/") for name in os.fsdecode(listed.stdout).split("\0")[:-1]):
        yield name
        inner = os.path.join(root, name)
        if has_submodules and os.path.lexists(f"{inner}/.git") and not os.path.islink(inner):
            yield from (f"{name}/{path}" for path in _paths(Path(inner), True))
