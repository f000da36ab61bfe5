"""Moving a pin, with the evidence that a reviewer needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinwheel.disk import replace_content, scratch_folder
from pinwheel.dockerfile.document import load
from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources import arg_pins, fetch, history, locking, patches
from pinwheel.sources.changes import Changes, between
from pinwheel.sources.git import Remotes
from pinwheel.sources.markdown import capped, code, commit_line, section
from pinwheel.sources.origin import Origin
from pinwheel.sources.repository import Repository, using
from pinwheel.text import count, shorten

_MOST_COMMITS = 150  # With the other limits, this stays inside GitHub's 65,536 characters.


@dataclass(frozen=True)
class Bump:
    old: Pin
    pin: Pin
    data: bytes  # The new file.
    changes: Changes
    warnings: tuple[str, ...] = ()  # In Markdown.
    problems: tuple[str, ...] = ()  # A missing fix, or a patch that no longer applies.
    checks: tuple[str, ...] = ()  # Those that passed, in Markdown.

    @property
    def ok(self) -> bool:
        return not self.problems

    def write(self, path: Path) -> None:
        if not self.ok:
            cause = f"the pin was not moved: {' '.join(self.problems)}"
            raise BuildError(
                cause, "choose another commit, or change the pin first.", self.pin.file
            )
        replace_content(path, self.data)

    def markdown(self) -> str:
        old, new, changes = self.old, self.pin, self.changes
        submodules = [
            f"{code(path)}: {_digits(before)} to {_digits(after)}"
            for path, before, after in changes.submodules
        ]
        parts = [
            f"## Bump {code(new.name)} from {_position(old)} to {_position(new)}",
            f"From {code(new.location, 200)}.",
            *(f"**Failed:** {code(problem, 600)}" for problem in self.problems),
            *(f"**Warning:** {warning}" for warning in self.warnings),
            *section("Checks", self.checks),
            *section("Submodules", submodules),
            *section("Build files", [code(path) for path in changes.build_files]),
            *_commits("Added", changes.added),
            *_commits("Removed", changes.removed),
        ]
        return "\n\n".join(parts) + "\n"


@dataclass(frozen=True)
class Standing:
    pin: Pin
    ref: str
    tip: str  # Empty for an archive or a Python release, which follows nothing.
    behind: int = 0
    ahead: int = 0

    def __str__(self) -> str:
        name, ref = self.pin.name, f"{shorten(self.ref)} ({self.tip[:12]})"
        if not self.tip:
            return f"{name} follows no ref"
        if not self.pin.checksum:
            return f"{name} is unlocked and follows {ref}"
        sides = {"behind": self.behind, "ahead of": self.ahead}
        where = " and ".join(f"{count(n, 'commit')} {side}" for side, n in sides.items() if n)
        return f"{name} is {where or 'at'} {ref}"


def check(pin: Pin, remotes: Remotes) -> Standing:
    """A pin without a ref is compared with the repository's default branch."""
    if pin.kind != "git":
        return Standing(pin, pin.ref, "")
    ref = pin.ref or "HEAD"

    def compare(repo: Repository) -> Standing:
        tip = repo.resolve(ref, pin.lines.get("ref", 0)).commit
        if pin.checksum in ("", tip):
            return Standing(pin, ref, tip)
        changes = between(repo, pin.checksum, tip)
        return Standing(pin, ref, tip, len(changes.added), len(changes.removed))

    return using(Origin.of(pin, remotes), compare)


def prepare(
    pin: Pin, data: bytes, to: str, remotes: Remotes, scratch: Path, also: Sequence[Pin] = ()
) -> Bump:
    """Writes nothing. The old commit's hash is dropped, unless an override in `also` is at it."""
    bump = _moved(pin, data, to, remotes)
    new, problems, checks = bump.pin, [], []
    if new.checksum != pin.checksum or not pin.version:
        new = replace(new, version=locking.version(new, remotes))
    if new.contains:
        lack = using(Origin.of(new, remotes), lambda repo: history.missing_fixes(repo, new))
        problems += [f"It must contain {fix}, which {why}." for fix, why in lack.items()]
        checks += [f"Contains {code(fix)}." for fix in new.contains if fix not in lack]
    with scratch_folder(scratch) as folder:
        root, found = fetch.unpatched(new, remotes, (), folder)
        for patch in new.patches:
            try:
                patches.apply_all(replace(new, patches=(patch,)), root)
            except InputError as error:
                problems.append(f"{error.cause} Fix: {error.fix}")
                break  # The later ones may build on it.
            checks.append(f"{code(patch[0])} still applies.")
    gone = {pin.checksum} - {other.checksum for other in also}
    trees = {checksum: tree for checksum, tree in pin.trees.items() if checksum not in gone}
    new = replace(new, trees={**trees, new.checksum: found})
    data = locking.rewritten(data, pin, new)
    return replace(bump, pin=new, data=data, problems=tuple(problems), checks=tuple(checks))


def prepare_arg(
    data: bytes, path: str, name: str, to: str, remotes: Remotes, scratch: Path, repo: str = ""
) -> Bump:
    """For a pin that is an ARG. Its Dockerfile does the fetching, so no tree is checked."""
    pin = arg_pins.find(load(data, path), name, repo)
    bump = _moved(pin, data, to, remotes)
    new, warnings = bump.pin, bump.warnings
    value = new.checksum
    if "ref" in pin.args and to == new.ref and arg_pins.is_plain(to):
        value = to
    elif "ref" in pin.args:
        arg = code(pin.args["ref"])
        warnings += (f"{arg} now holds a commit, which `git clone --branch` does not take.",)
    data = arg_pins.with_default(data, path, pin.args.get("commit") or pin.args["ref"], value)
    return replace(bump, data=data, warnings=warnings)


def _moved(pin: Pin, data: bytes, to: str, remotes: Remotes) -> Bump:
    def compare(repo: Repository) -> Bump:
        commit, is_named = repo.resolve(to)
        new = replace(pin, checksum=commit, ref=to if is_named else pin.ref)
        repo.need(commit)
        try:
            before = pin.checksum or repo.resolve(pin.ref).commit
            changes = between(repo, before, commit) if before != commit else Changes()
        except InputError as error:  # A commit that upstream lost is a good reason to move on.
            warning = f"the two cannot be compared: {code(error.cause, 400)}"
            return Bump(pin, new, data, Changes(), (warning,))
        return Bump(pin, new, data, changes, _warnings(pin, changes))

    return using(Origin.of(pin, remotes), compare)


def _warnings(old: Pin, changes: Changes) -> tuple[str, ...]:
    found = []
    lost = count(len(changes.removed), "commit")
    if not old.checksum:
        found.append(f"the pin was unlocked, so this compares with {code(old.ref)} as it is now.")
    if changes.removed and changes.added:
        found.append(f"the histories have diverged: the new one lacks {lost} of the old.")
    elif changes.removed:
        found.append(f"this is a downgrade by {lost}.")
    elif not changes.added:
        found.append("the commit is the same as before.")
    return tuple(found)


def _digits(commit: str) -> str:
    return code(commit[:12]) if commit else "none"


def _position(pin: Pin) -> str:
    version = f" (version {code(pin.version)})" if pin.version else ""
    return code(pin.checksum[:12] or pin.ref) + version


def _commits(verb: str, commits: Sequence[history.Commit]) -> list[str]:
    title = f"{verb}: {count(len(commits), 'commit')}"
    parts = section(title, [commit_line(commit) for commit in commits], _MOST_COMMITS)
    numbers = {int(commit.pull_request[1:]) for commit in commits if commit.pull_request}
    if pulls := [code(f"#{number}") for number in sorted(numbers)]:
        parts.insert(1, f"{count(len(pulls), 'pull request')}: {', '.join(capped(pulls, 300))}.")
    return parts
