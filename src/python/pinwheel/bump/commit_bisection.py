"""Git's own bisection of a pin, in a scratch repository with no checkout."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pinwheel.bump.markdown import code, commit_line, section
from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.command import UNCONFIGURED, Remotes, complaint, run_git
from pinwheel.sources.pins.commit_log import Commit, commits
from pinwheel.sources.pins.git_cache import Repository, make_bare, using
from pinwheel.sources.pins.origin import Origin
from pinwheel.text import count, shorten

Verdict = Literal["good", "bad", "skip"]
_MOST = 40


class Bisection:
    """The two ends are trusted, not tried."""

    def __init__(self, pin: Pin, good: str, bad: str, remotes: Remotes, scratch: Path) -> None:
        self._pin, self._origin = pin, Origin.of(pin, remotes)
        self.good, self.bad, cache = using(self._origin, lambda repo: self._ends(repo, good, bad))
        self.tried: dict[str, Verdict] = {}
        self._path = Path(tempfile.mkdtemp(dir=scratch, prefix="bisect-")).absolute()
        make_bare(self._path, head=self.bad)
        (self._path / "objects/info/alternates").write_bytes(os.fsencode(cache / "objects"))
        self._step("start", "--no-checkout", self.bad, self.good, "--")

    def next(self) -> str | None:
        """The commit to try, until `mark` has judged it. None when there is a result."""
        commit = self._git("rev-parse", "BISECT_HEAD")[0]
        return None if commit in (self.good, self.bad, *self.tried) else commit

    def pin_at(self, commit: str) -> Pin:
        """Commits from before a required fix must be tried too."""
        return replace(self._pin, checksum=commit, contains=())

    def mark(self, verdict: Verdict) -> None:
        commit = self.next()
        if commit is None or verdict not in ("good", "bad", "skip"):
            raise ValueError(f"cannot mark {commit} as {verdict}")
        self.tried[commit] = verdict
        self._step(verdict, commit)

    def candidates(self) -> list[str]:
        """What can still be the first bad commit. In the end one, unless some were skipped."""
        bad = [commit for commit, verdict in self.tried.items() if verdict == "bad"]
        good = [commit for commit, verdict in self.tried.items() if verdict == "good"]
        return self._git(
            "rev-list", "--topo-order", [self.bad, *bad][-1], "--not", self.good, *good
        )

    def result(self) -> str:
        name, left = code(self._pin.name), self.candidates()
        ends = f"good {code(self.good[:12])} and bad {code(self.bad[:12])}"
        parts = [
            f"## Bisection of {name}",
            f"Tried {count(len(self.tried), 'commit')} between {ends}.",
        ]
        if not left:
            base = code([*self.tried][-1])
            parts.append(
                f"Their common ancestor {base} is bad too, so the good one's branch has a fix "
                "that the other lacks. Bisect from an older good commit."
            )
        elif len(left) == 1:
            parts.append(
                f"The first bad commit is {code(left[0])}:\n\n- {self._described(left)[0]}"
            )
        else:
            why = "Skipped commits hide the answer" if self.next() is None else "It is unfinished"
            parts.append(f"{why}: the first bad commit is one of {len(left)}.")
            parts += section("Candidates", self._described(left[:_MOST]) + left[_MOST:], _MOST)
        return "\n\n".join(parts) + "\n"

    def _ends(self, repo: Repository, good: str, bad: str) -> tuple[str, str, Path]:
        first, last = repo.resolve(good).commit, repo.resolve(bad).commit
        repo.require_history(last)
        repo.require_history(first)
        base = repo.run("merge-base", first, last).stdout.decode().strip()
        if base in ("", last):
            relation = "already contains" if base else "shares no history with"
            cause = f"the good commit {shorten(good)} {relation} the bad one, {shorten(bad)}."
            raise InputError(cause, "give a good commit from before the bad one.", self._pin.file)
        commits(repo, f"{first}...{last}")  # Finds damage while it can still be repaired.
        return first, last, repo.path

    def _described(self, shas: list[str]) -> list[str]:
        def describe(repo: Repository) -> list[str]:
            repo.require_history(self.bad)
            mainline = commits(repo, "--first-parent", f"{self.good}..{self.bad}")
            return [self._line(commits(repo, "-1", sha)[0], mainline) for sha in shas]

        return using(self._origin, describe)

    def _line(self, commit: Commit, mainline: list[Commit]) -> str:
        # A commit of a merged branch has its number only in the merge.
        span = f"{commit.sha}..{self.bad}"
        later = {commit.sha, *self._git("rev-list", "--ancestry-path", span, "--")}
        landed = next((other for other in reversed(mainline) if other.sha in later), commit)
        pull = commit.pull_request or landed.pull_request
        return commit_line(commit) + (f", pull request {code(pull)}" if pull else "")

    def _step(self, *args: str) -> None:
        result = run_git("-C", self._path, "bisect", *args, stdin=b"", GIT_DIR=".", **UNCONFIGURED)
        # Git also fails when it is done without one answer.
        if result.returncode and (not self.tried or set(self.candidates()[1:]) - set(self.tried)):
            raise BuildError(f"git bisect failed: {complaint(result)}.", "run it again.")

    def _git(self, *args: str) -> list[str]:
        result = run_git("--git-dir", self._path, *args, stdin=b"", **UNCONFIGURED)
        if result.returncode:
            raise BuildError(f"git bisect failed: {complaint(result)}.", "run it again.")
        return result.stdout.decode().split()
