"""A commit's files exactly as committed, with its submodules.

They come from the objects, not from a checkout, which attributes and configuration would alter.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat

from pinwheel.errors import InputError
from pinwheel.sources.context.tree import TreeWriter
from pinwheel.sources.git.command import UNCONFIGURED, complaint, run_git
from pinwheel.sources.git.objects import objects_of
from pinwheel.sources.pins.git_cache import Repository, using
from pinwheel.sources.pins.origin import Origin

_DEEPEST_SUBMODULE = 16
_SUBMODULE_MODE = 0o160000
_ENTRY = re.compile(rb"([0-7]+) ([^\0]*)\0(.{20})", re.DOTALL)


def export(origin: Origin, commit: str, writer: TreeWriter, depth: int = 0) -> None:
    # The lock is given up before a submodule's is taken, so no two fetches wait for each other.
    submodules, gitmodules = using(origin, lambda repo: _write_files(repo, commit, writer))
    urls = {}
    if submodules and origin.pin.submodules:
        urls = submodule_urls(gitmodules, owner=str(origin), pin_file=origin.pin.file)
    for path, inner_commit in submodules.items():
        if path not in urls:
            continue
        if depth == _DEEPEST_SUBMODULE:
            cause = f"submodules nest deeper than the limit of {depth}."
            raise InputError(cause, "set submodules = false.", origin.pin.file)
        export(origin.submodule(path, urls[path]), inner_commit, writer, depth + 1)


def _write_files(repo: Repository, commit: str, writer: TreeWriter) -> tuple[dict[str, str], bytes]:
    """Returns each submodule's commit by its path, and the content of `.gitmodules`."""
    repo.dependency(commit)
    submodules, gitmodules, folders = {}, b"", [("", commit)]
    with objects_of(repo.path) as objects:
        for folder, tree in folders:
            for digits, base, raw in _ENTRY.findall(objects.tree(tree)):
                mode, name, sha = int(digits, 8), folder + os.fsdecode(base), raw.hex()
                member = posixpath.join(repo.origin.path, name)
                if stat.S_ISDIR(mode):
                    folders.append((f"{name}/", sha))
                elif mode == _SUBMODULE_MODE:
                    submodules[name] = sha
                    writer.path(member).mkdir(exist_ok=True)
                elif stat.S_ISLNK(mode):
                    writer.link(member, os.fsdecode(objects.read(sha)))
                else:
                    path = writer.path(member)
                    with path.open("wb") as file:
                        objects.copy(sha, file)
                    path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
                    if name == ".gitmodules":
                        gitmodules = path.read_bytes()
    return submodules, gitmodules


def submodule_urls(gitmodules: bytes, owner: str, pin_file: str) -> dict[str, str]:
    """The URL, by path, of each submodule that a clone fills. `owner` is for messages."""
    command = ("config", "--file=-", "--no-includes", "-z", "--list")
    result = run_git(*command, stdin=gitmodules, GIT_DIR=os.devnull, **UNCONFIGURED)
    if result.returncode:
        cause = f"the .gitmodules of {owner} cannot be read: {complaint(result)}."
        raise InputError(cause, "pin another commit, or set submodules = false.", pin_file)
    values = dict(row.partition("\n")[::2] for row in os.fsdecode(result.stdout).split("\0"))
    names = (
        key.removesuffix(".path") for key in values if re.fullmatch(r"submodule\..+\.path", key)
    )
    return {
        values[f"{name}.path"]: values[f"{name}.url"]
        for name in names
        # `git clone --recurse-submodules` leaves such a folder empty.
        if f"{name}.url" in values and values.get(f"{name}.update") != "none"
    }
