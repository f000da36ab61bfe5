"""What lies between two commits."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pinwheel.sources.pins.commit_log import Commit, commits
from pinwheel.sources.pins.git_cache import Repository

_SUBMODULE = "160000"
_BUILD_FILE = re.compile(
    r"(.*/)?(CMakeLists\.txt|CMakePresets\.json|(GNUm|M|m)akefile(\.\w+)?|configure(\.ac)?"
    r"|autogen\.sh|build\.(sh|rs)|meson(\.build|\.options|_options\.txt)|setup\.(py|cfg)"
    r"|pyproject[^/]*\.toml|MANIFEST\.in|(requirements|constraints)([^/]*|/[^/]*)\.txt"
    r"|Cargo\.(toml|lock)|go\.(mod|sum)|package\.json|conanfile\.\w+|vcpkg\.json|BUILD|WORKSPACE"
    r"|\.gitmodules|[^/]*Dockerfile[^/]*|[^/]*\.(cmake|cmake\.in|mk|m4|bzl|bazel))"
)


@dataclass(frozen=True)
class Changes:
    added: tuple[Commit, ...] = ()
    removed: tuple[Commit, ...] = ()
    submodules: tuple[tuple[str, str, str], ...] = ()  # Path, old and new commit; empty for none.
    build_files: tuple[str, ...] = ()


def between(repo: Repository, old: str, new: str) -> Changes:
    repo.require_history(new)
    repo.require_history(old)
    diff = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new, "--")
    rows = repo.read(*diff).split("\0")
    submodules, build_files = [], []
    for head, path in zip(rows[::2], rows[1::2]):
        old_mode, new_mode, before, after, _ = head[1:].split()
        if _SUBMODULE in (old_mode, new_mode):
            before = before if old_mode == _SUBMODULE else ""
            after = after if new_mode == _SUBMODULE else ""
            submodules.append((path, before, after))
        elif _BUILD_FILE.fullmatch(path):
            build_files.append(path)
    added, removed = commits(repo, f"{old}..{new}"), commits(repo, f"{new}..{old}")
    return Changes(tuple(added), tuple(removed), tuple(submodules), tuple(build_files))
