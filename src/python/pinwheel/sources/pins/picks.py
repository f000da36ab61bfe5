"""Commits that a pin cherry-picks or reverts, merged by git itself and with no checkout."""

from __future__ import annotations

import os

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.command import UNCONFIGURED, complaint, run_git
from pinwheel.sources.git.objects import DamagedError
from pinwheel.sources.pins.git_cache import Repository
from pinwheel.sources.pins.patches import DoesNotApplyError
from pinwheel.text import capped, shorten

# With these, the same merges give the same commits, so the cache does not grow with each fetch.
_IDENTITY = {
    f"GIT_{who}_{field}": value
    for who in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Pinwheel"), ("EMAIL", "pinwheel@invalid"), ("DATE", "@0 +0000"))
}
_CONFLICTS = 1  # The exit status of `git merge-tree`.


def edited_commit(repo: Repository, pin: Pin) -> str:
    """A commit whose files are the pin's after its cherry-picks, and then its reverts."""
    repo.dependency(pin.checksum)
    current = pin.checksum
    for commit in pin.cherry_picks:
        repo.require_history(commit)
        parent = _only_parent(repo, pin, "cherry_picks", commit)
        current = _merged(repo, pin, "cherry_picks", commit, parent, current, commit)
    for digits in pin.reverts:
        commit = _in_history(repo, pin, digits)
        parent = _only_parent(repo, pin, "reverts", commit)
        current = _merged(repo, pin, "reverts", digits, commit, current, parent)
    return current


def _in_history(repo: Repository, pin: Pin, digits: str) -> str:
    """The pinned commit fixes its history, so even a short name can only ever mean one commit."""
    repo.require_history(pin.checksum)
    history = repo.read("rev-list", pin.checksum, "--").split()
    found = [commit for commit in history if commit.startswith(digits)]
    if len(found) > 1:
        cause = f"several commits before {pin.checksum[:12]} start with {digits}."
        raise InputError(cause, "give all 40 digits.", pin.file, pin.lines.get("reverts", 0))
    if not found:
        cause = f"{digits} is not in the history of {pin.checksum[:12]}, so it cannot be reverted."
        raise _refusal(pin, "reverts", cause, "take it out of reverts.")
    return found[0]


def _only_parent(repo: Repository, pin: Pin, field: str, commit: str) -> str:
    parents = repo.read("rev-parse", f"{commit}^@").split()
    if len(parents) != 1:
        cause = f"{commit[:12]} in {field} has {len(parents)} parents, so it is not one change."
        raise InputError(cause, "list single commits.", pin.file, pin.lines.get(field, 0))
    return parents[0]


def _merged(
    repo: Repository, pin: Pin, field: str, name: str, base: str, ours: str, theirs: str
) -> str:
    """A commit of `ours` with the change from `base` to `theirs`."""
    # Before git 2.40 `merge-tree` takes no base, so both sides are made children of it.
    root = _commit(repo, base)
    sides = (_commit(repo, side, "-p", root) for side in (ours, theirs))
    result = repo.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
    tree, *conflicts = os.fsdecode(result.stdout).rstrip("\0").split("\0")
    if result.returncode == _CONFLICTS and tree:
        files = shorten(", ".join(capped(conflicts, 5)), 300)
        cause = f"{name[:12]} in {field} does not apply to {pin.checksum[:12]}: {files} conflicts."
        raise _refusal(pin, field, cause, f"take it out of {field}, and write a patch if need be.")
    if result.returncode:
        cause = f"git cannot merge {name[:12]}: {complaint(result)}."
        raise InputError(cause, f"{field} needs git 2.38 or later.", pin.file)
    return _commit(repo, tree)


def _commit(repo: Repository, files: str, *parents: str) -> str:
    command = ("commit-tree", "-m", "Merge", *parents, f"{files}^{{tree}}")
    result = run_git("--git-dir", repo.path, *command, stdin=b"", **UNCONFIGURED, **_IDENTITY)
    if result.returncode:
        raise DamagedError.at(repo.path)
    return result.stdout.decode().strip()


def _refusal(pin: Pin, field: str, cause: str, fix: str) -> DoesNotApplyError:
    return DoesNotApplyError(cause, fix, pin.file, pin.lines.get(field, 0))
