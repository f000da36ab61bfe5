"""The cache: one locked bare repository for each URL, holding as little history as will do."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import subprocess
from pathlib import Path
from typing import IO, Callable, NamedTuple, TypeVar

from pinwheel.disk import remove_tree
from pinwheel.errors import InputError, PinwheelError, suggest
from pinwheel.sources.git.command import UNCONFIGURED, run_git
from pinwheel.sources.git.objects import DamagedError, objects_of
from pinwheel.sources.pins.origin import Origin, is_transient
from pinwheel.text import redact, shorten

_T = TypeVar("_T")
_CONFIG = "[core]\nrepositoryformatversion = 0\nbare = true\ncommitGraph = false\n"


class Resolved(NamedTuple):
    commit: str
    is_named: bool  # By a branch or a tag, not by its digits.


def cache_name(url: str) -> str:
    return hashlib.sha256(os.fsencode(redact(url).rstrip("/"))).hexdigest()[:32]


def using(origin: Origin, work: Callable[[Repository], _T]) -> _T:
    """Runs `work` under the repository's lock, and once more from nothing if that is damaged."""
    path = origin.remotes.cache.absolute() / cache_name(origin.url)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("a+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return work(Repository(origin, path, lock))
        except DamagedError:
            remove_tree(path)
            return work(Repository(origin, path, lock))


def make_bare(path: Path, head: str = "ref: refs/heads/main") -> None:
    """Unlike `git init`, this takes nothing from the user's settings or from what was there."""
    for folder in ("objects/info", "refs"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    for name in ("info/grafts", "objects/info/alternates", "commondir"):
        (path / name).unlink(missing_ok=True)
    remove_tree(path / "hooks")
    for name, text in (("HEAD", f"{head}\n"), ("config", _CONFIG)):
        (path / name).unlink(missing_ok=True)
        (path / name).write_text(text)


class Repository:
    def __init__(self, origin: Origin, path: Path, lock: IO[bytes]) -> None:
        self.origin, self.path, self._lock = origin, path, lock
        self._is_new, self._has_refs = not path.exists(), False
        self._shallow = path / "shallow"
        # A shallow fetch would cut a history that is already here.
        self._deep = path / "deep"
        make_bare(path)
        for stale in (*path.rglob("*.lock"), *path.glob("objects/pack/tmp_*")):
            stale.unlink()  # We hold the lock, so these are a dead git's.

    def run(self, *args: str) -> subprocess.CompletedProcess[bytes]:
        return run_git("--git-dir", self.path, *args, stdin=b"", **UNCONFIGURED)

    def read(self, *args: str) -> str:
        """Runs git, for a question that a whole repository can always answer."""
        result = self.run(*args)
        if result.returncode:
            raise DamagedError.at(self.path)
        return os.fsdecode(result.stdout)

    def dependency(self, commit: str) -> None:
        """Afterwards the commit's files are here. The network is used only if they were not."""
        if self._keep(commit):
            return
        self._fetch([] if self._deep.exists() else ["--depth=1"], commit)
        if self._keep(commit):
            return
        # Some servers give no bare commit, and the dumb protocol nothing shallow.
        self.require_refs()
        if not self._keep(commit):
            cause = f"there is no commit {commit} in {self.origin}."
            fix = "check the commit, and that it has been pushed to that repository."
            pin = self.origin.pin
            raise self._or_damage(InputError(cause, fix, pin.file, pin.lines.get("commit", 0)))

    def require_history(self, commit: str) -> None:
        self.dependency(commit)
        if self._is_cut(commit):
            self._fetch(["--unshallow"], commit)
        if self._is_cut(commit):
            self.require_refs()
        if self._is_cut(commit):
            cause = f"{self.origin} does not give the whole history of {commit[:12]}."
            fix = "use a repository that is not a shallow clone, and a commit that it still has."
            raise self._or_damage(InputError(cause, fix, *self.origin.place))
        self._deep.touch()

    def require_refs(self) -> None:
        """Every branch and tag as it is now, with its history."""
        if self._has_refs:
            return
        options = ["--prune", "--unshallow"] if self._shallow.exists() else ["--prune"]
        self._checked(
            self._fetch(options, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        )
        self._deep.touch()
        self._has_refs = True

    def resolve(self, name: str, line: int = 0) -> Resolved:
        """A branch, a tag or a commit, as the server has it now. Git never sees the name."""
        if re.fullmatch("[0-9a-fA-F]{40}", name):
            self.dependency(name.lower())
            return Resolved(self.read("rev-parse", f"{name}^{{commit}}").strip(), False)
        listing = self._checked(self.origin.ask(self.path, self._lock, ["ls-remote"]))
        rows = re.findall(r"^([0-9a-f]{40})\t(.+)$", os.fsdecode(listing), re.MULTILINE)
        refs = {ref: sha for sha, ref in rows}
        spellings = (name, f"refs/{name}", f"refs/tags/{name}", f"refs/heads/{name}")
        found = {refs.get(f"{ref}^{{}}", refs[ref]) for ref in spellings if ref in refs}
        shown, file = shorten(name), self.origin.pin.file
        if len(found) > 1:
            cause = f"{shown} is both a branch and a tag of {self.origin}."
            raise InputError(cause, f"write refs/heads/{shown} or refs/tags/{shown}.", file, line)
        if found:
            return Resolved(found.pop(), True)
        if re.fullmatch("[0-9a-fA-F]{4,39}", name):
            self.require_refs()
            commit = self.run("rev-parse", "--verify", f"{name}^{{commit}}").stdout.decode().strip()
            if commit.startswith(name.lower()):
                return Resolved(commit, False)
            cause = f"no single commit on a branch or tag of {self.origin} starts with {name}."
            raise self._or_damage(InputError(cause, "give all 40 digits.", file, line))
        names = [ref.split("/", 2)[2] for ref in refs if re.match(r"refs/(heads|tags)/[^^]+$", ref)]
        fix = shorten(suggest(name, names), 400) if names else "check the repository's URL."
        raise InputError(f"{self.origin} has no branch or tag {shown}.", fix, file, line)

    def _keep(self, commit: str) -> bool:
        """A ref is written only over a whole commit, so a killed fetch cannot pass for one."""
        peeled, ref = f"{commit}^{{commit}}", f"refs/pinwheel/{commit}"
        if not self.run("show-ref", "--verify", "--quiet", ref).returncode:
            return True
        if self.run("rev-list", "--quiet", "--objects", peeled, "--not", "--all").returncode:
            return False
        self.read("update-ref", ref, peeled)
        return True

    def _is_cut(self, commit: str) -> bool:
        if not self._shallow.exists():
            return False
        roots = self.read("rev-list", "--max-parents=0", commit, "--").split()
        with objects_of(self.path) as objects:
            return any(objects.read(root).split(b"\n")[1].startswith(b"parent ") for root in roots)

    def _fetch(self, options: list[str], *wanted: str) -> subprocess.CompletedProcess[bytes]:
        command = [
            "fetch",
            "--progress",
            "--no-tags",
            "--no-recurse-submodules",
            "--update-shallow",
        ]
        return self.origin.ask(self.path, self._lock, [*command, *options], *wanted)

    def _checked(self, result: subprocess.CompletedProcess[bytes]) -> bytes:
        if result.returncode:
            error = self.origin.failure(result)
            raise error if is_transient(result) else self._or_damage(error)
        return result.stdout

    def _or_damage(self, error: PinwheelError) -> PinwheelError:
        is_damaged = not self._is_new and self.run("fsck", "--no-dangling").returncode
        return DamagedError.at(self.path) if is_damaged else error
