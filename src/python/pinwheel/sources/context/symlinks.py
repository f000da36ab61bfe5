"""The links of a checkout that a tool which follows every link cannot read."""

from __future__ import annotations

import os
from pathlib import Path

from pinwheel.sources.context import tree
from pinwheel.sources.git.command import run_git


def unreadable_links(root: Path) -> list[str]:
    """The links that leave `root`, lead to themselves, or lead to a folder that leads back."""
    root = root.resolve()
    links = [name for name in _paths(root) if (root / name).is_symlink()]
    ends = {name: os.path.realpath(root / name) for name in links}
    return sorted(
        name
        for name in links
        if _leaves(root, name) or os.path.islink(ends[name]) or _comes_back(root, name, ends)
    )


def _paths(root: Path) -> list[str]:
    """The paths below `root`, without what git ignores if this is a checkout."""
    listed = run_git("-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if listed.returncode:
        return list(tree.walk(root))
    names = os.fsdecode(listed.stdout).split("\0")[:-1]
    # Git names a submodule or a nested clone, but not what is in it.
    inner = [Path(root, name) for name in names if os.path.lexists(f"{root}/{name}/.git")]
    nested = (
        folder / name for folder in inner if not folder.is_symlink() for name in _paths(folder)
    )
    return [*names, *(str(path.relative_to(root)) for path in nested)]


def _leaves(root: Path, name: str) -> bool:
    target = os.path.normpath(os.path.join(os.path.dirname(name), os.readlink(root / name)))
    return target.split("/")[0] in ("", "..")


def _comes_back(root: Path, name: str, ends: dict[str, str]) -> bool:
    reached, pending = set[str](), [name]
    while pending:
        folder = ends[pending.pop()]
        if os.path.isdir(folder):
            below = {link for link in ends if f"{root}/{link}".startswith(f"{folder}/")}
            pending += below - reached
            reached |= below
    return name in reached
