"""What a commit's history says: its pull requests and its fixes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.objects import objects_of
from pinwheel.sources.pins.at_hand import History
from pinwheel.sources.pins.git_cache import Repository
from pinwheel.sources.pins.versions import version_of as version_of

# As GitHub writes a merge and a squash, and GitLab a merge.
_PULL_REQUEST = re.compile(
    r"\AMerge pull request #(\d{1,9})\b|\A.*\(#(\d{1,9})\)$|^See merge request \S*!(\d{1,9})$", re.M
)
_REVERTED = re.compile(
    r"^[ *]*This reverts commit ([0-9a-f]{7,40})\b|^Reverts (?:[\w.-]+/[\w.-]+)?(#\d+)\b"
    r'|\ARevert ".*\((#\d+)\)"(?: \(#\d+\))?$',
    re.M,
)
_PICKED = re.compile(r"^\(cherry picked from commit ([0-9a-f]{40})\)$", re.M)


@dataclass(frozen=True)
class Commit:
    sha: str
    message: str
    is_merge: bool

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def pull_request(self) -> str:
        """The number of its pull request, like `#509`, or empty."""
        found = _PULL_REQUEST.search(self.message)
        return f"#{''.join(found.groups(''))}" if found else ""

    @property
    def names(self) -> set[str]:
        """All that can stand for this change in a pin or in a revert's message."""
        shas = (self.sha, *_PICKED.findall(self.message))
        return {self.pull_request, *(sha[:size] for sha in shas for size in range(7, 41))} - {""}


def commits(repo: Repository | History, *revisions: str) -> list[Commit]:
    """Children before their parents."""
    found = []
    with objects_of(repo.path) as objects:
        for sha in repo.read("rev-list", "--topo-order", *revisions, "--").split():
            head, _, message = objects.read(sha).decode(errors="replace").partition("\n\n")
            message = message.replace("\r\n", "\n").strip()
            found.append(Commit(sha, message, head.count("\nparent ") > 1))
    return found


def missing_fixes(repo: Repository | History, pin: Pin) -> dict[str, str]:
    """The commits of the pin's `contains` that its own commit lacks, each with the reason."""
    repo.require_history(pin.checksum)
    missing = dict.fromkeys(pin.contains, "is not in its history")
    undone: dict[str, str] = {}  # A change's name to the commit that reverts it.
    for commit in commits(repo, pin.checksum):
        names = commit.names
        if reverts := sorted(undone[name] for name in names & undone.keys()):
            why = f"was reverted by {reverts[0][:12]}"
            missing.update(dict.fromkeys(names & missing.keys(), why))
            if commit.is_merge:
                merged = repo.read("rev-list", f"{commit.sha}^..{commit.sha}", "--").split()
                undone.update(dict.fromkeys(merged, reverts[0]))
            continue
        missing = {fix: why for fix, why in missing.items() if fix not in names}
        if not missing:
            break
        undone.update(("".join(row), commit.sha) for row in _REVERTED.findall(commit.message))
    return missing
