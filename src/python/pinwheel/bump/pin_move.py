"""Moving a pin, with the evidence that a reviewer needs."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pinwheel.bump import release_range
from pinwheel.bump.commit_range import Changes, between
from pinwheel.bump.markdown import capped, code, commit_line, section
from pinwheel.disk import scratch_folder
from pinwheel.dockerfile.document import load
from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins import arg_pins, commit_log, fetch, patches, resolution
from pinwheel.sources.pins.git_cache import Repository, using
from pinwheel.sources.pins.logins import without_login
from pinwheel.sources.pins.origin import Origin
from pinwheel.sources.pins.package_index import Releases, parse_version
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
    sections: tuple[str, ...] = ()  # Markdown on what differs between two Python releases.

    @property
    def ok(self) -> bool:
        return not self.problems

    def require_ok(self) -> None:
        if not self.ok:
            cause = f"the pin was not moved: {' '.join(self.problems)}"
            fix = "choose another commit or version, or change the pin first."
            raise BuildError(cause, fix, self.pin.file)

    def markdown(self) -> str:
        old, new, changes = self.old, self.pin, self.changes
        submodules = [
            f"{code(path)}: {_digits(before)} to {_digits(after)}"
            for path, before, after in changes.submodules
        ]
        parts = [
            f"## Bump {code(new.name)} from {_position(old)} to {_position(new)}",
            f"From {code(without_login(new.location, new.file), 200)}.",
            *(f"**Failed:** {code(problem, 600)}" for problem in self.problems),
            *(f"**Warning:** {warning}" for warning in self.warnings),
            *section("Checks", self.checks),
            *section("Submodules", submodules),
            *section("Build files", [code(path) for path in changes.build_files]),
            *self.sections,
            *_commits("Added", changes.added),
            *_commits("Removed", changes.removed),
        ]
        return "\n\n".join(parts) + "\n"


@dataclass(frozen=True)
class Standing:
    pin: Pin
    ref: str
    tip: str  # A commit, or the latest version. Empty for an archive, which follows nothing.
    behind: int = 0
    ahead: int = 0
    is_yanked: bool = False

    @property
    def needs_bump(self) -> bool:
        return bool(self.behind) or self.is_yanked

    def __str__(self) -> str:
        name, ref = self.pin.name, f"{shorten(self.ref)} ({self.tip[:12]})"
        if not self.tip:
            return f"{name} follows no ref"
        if self.pin.kind == "python":
            state = f"{name} is at {shorten(self.ref)}" + (
                ", which was yanked" if self.is_yanked else ""
            )
            if self.behind:
                return f"{state}, {count(self.behind, 'release')} behind {self.tip}"
            return state
        if not self.pin.checksum:
            return f"{name} is unlocked and follows {ref}"
        sides = {"behind": self.behind, "ahead of": self.ahead}
        where = " and ".join(f"{count(n, 'commit')} {side}" for side, n in sides.items() if n)
        return f"{name} is {where or 'at'} {ref}"


def check(pin: Pin, remotes: Remotes, indexes: tuple[str, ...] = ()) -> Standing:
    """A pin without a ref is compared with the repository's default branch."""
    if pin.kind == "python" and pin.ref and indexes:
        with tempfile.TemporaryDirectory() as scratch:
            releases = Releases(pin, remotes, indexes, Path(scratch))
        is_yanked, newer = releases.is_yanked(pin.ref), releases.newer()
        if not newer and not is_yanked:
            releases.choose(pin.ref)  # Fails for a name or a version that no index has.
        tip = str(max(newer, default=pin.ref))
        return Standing(pin, pin.ref, tip, len(newer), is_yanked=is_yanked)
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


def examine(pin: Pin, to: str, remotes: Remotes, indexes: tuple[str, ...], scratch: Path) -> Bump:
    """The moved pin, with the hash of its files, and the evidence. It has no file's text yet."""
    with scratch_folder(scratch) as folder:
        if pin.kind == "python":
            bump = _moved_release(pin, to, Releases(pin, remotes, indexes, folder))
        else:
            bump = compared(pin, to, remotes)
        new = bump.pin
        if new.checksum != pin.checksum or not pin.version:
            new = replace(new, version=resolution.version(new, remotes))
        root, found = fetch.unpatched(new, remotes, indexes, folder)
        bump = replace(bump, pin=replace(new, trees={**pin.trees, new.checksum: found}))
        if pin.kind == "python" and pin.checksum:
            bump = _with_dependencies(bump, root, remotes, indexes, scratch)
        problems, checks = check_fit(new, root, remotes, folder)
    return replace(bump, problems=tuple(problems), checks=(*bump.checks, *checks))


def check_fit(pin: Pin, root: Path, remotes: Remotes, scratch: Path) -> tuple[list[str], list[str]]:
    """What fails and what passes of the pin's fixes, picks and patches. It edits `root`."""
    problems, checks = [], []
    if pin.contains:
        lack = using(Origin.of(pin, remotes), lambda repo: commit_log.missing_fixes(repo, pin))
        problems += [f"It must contain {fix}, which {why}." for fix, why in lack.items()]
        checks += [f"Contains {code(fix)}." for fix in pin.contains if fix not in lack]
    try:
        root = fetch.with_picks(pin, remotes, root, scratch)
        checks += [f"{code(commit[:12])} is still cherry-picked." for commit in pin.cherry_picks]
        checks += [f"{code(commit[:12])} is still reverted." for commit in pin.reverts]
        for patch in pin.patches:
            patches.apply_all(replace(pin, patches=(patch,)), root)
            checks.append(f"{code(patch[0])} still applies.")
    except patches.DoesNotApplyError as error:  # The later ones may build on it.
        problems.append(f"{error.cause} Fix: {error.fix}")
    return problems, checks


def prepare_arg(
    data: bytes, path: str, name: str, to: str, remotes: Remotes, repo: str = ""
) -> Bump:
    """Works out the bump of a pin that is an ARG.

    Its Dockerfile does the fetching, so no tree is checked.
    """
    dockerfile = load(data, path)
    pin = arg_pins.find(dockerfile, name, repo)
    prefix = _added_prefix(pin, arg_pins.prefixes(dockerfile, name), remotes)
    if prefix and not to.startswith(prefix):
        cause = f"the file writes {prefix} before {name}, so that cannot name {shorten(to)}."
        raise InputError(cause, f"give a tag that starts with {prefix}.", path, pin.lines["ref"])
    bump = compared(replace(pin, ref=prefix + pin.ref), to, remotes)
    new, warnings = bump.pin, bump.warnings
    value = new.checksum
    if "ref" in pin.args and to == new.ref and arg_pins.is_plain(to):
        value = to.removeprefix(prefix)
        bump = replace(bump, pin=replace(new, ref=value))
    elif "ref" in pin.args:
        arg = code(pin.args["ref"])
        warnings += (f"{arg} now holds a commit, which `git clone --branch` does not take.",)
    data = arg_pins.with_default(data, path, pin.args.get("commit") or pin.args["ref"], value)
    return replace(bump, data=data, warnings=warnings)


def _added_prefix(pin: Pin, candidates: Sequence[str], remotes: Remotes) -> str:
    """The one with which the ARG's value names a ref of the repository. Else empty."""

    def find(repo: Repository) -> str:
        for prefix in candidates:
            with suppress(InputError):
                if repo.resolve(prefix + pin.ref).is_named:
                    return prefix
        return ""

    return using(Origin.of(pin, remotes), find) if "ref" in pin.args and candidates else ""


def compared(pin: Pin, to: str, remotes: Remotes) -> Bump:
    """A git pin at another commit, with the commits between. It has no file's text."""

    def compare(repo: Repository) -> Bump:
        commit, is_named = repo.resolve(to)
        new = replace(pin, checksum=commit, ref=to if is_named else pin.ref)
        repo.dependency(commit)
        try:
            before = pin.checksum or repo.resolve(pin.ref).commit
            changes = between(repo, before, commit) if before != commit else Changes()
        except InputError as error:  # A commit that upstream lost is a good reason to move on.
            warning = f"the two cannot be compared: {code(error.cause, 400)}"
            return Bump(pin, new, b"", Changes(), (warning,))
        return Bump(pin, new, b"", changes, _warnings(pin, changes))

    return using(Origin.of(pin, remotes), compare)


def _moved_release(pin: Pin, to: str, releases: Releases) -> Bump:
    file = releases.choose(to)
    new = replace(pin, ref=str(file.version), checksum=releases.checksum_of(file))
    old = parse_version(pin.ref)
    if old is None:
        return Bump(pin, new, b"", Changes())
    warnings = []
    if file.version < old:
        warnings.append("this is a downgrade.")
    elif new.checksum == pin.checksum:
        warnings.append("the release is the same as before.")
    sections = release_range.versions_section(old, file.version, releases.versions())
    return Bump(pin, new, b"", Changes(), tuple(warnings), sections=tuple(sections))


def _with_dependencies(
    bump: Bump, files: Path, remotes: Remotes, indexes: tuple[str, ...], scratch: Path
) -> Bump:
    """Adds what the new release, whose files are given, needs that the old one did not."""
    new = release_range.needs_of(bump.pin, files)
    try:
        with scratch_folder(scratch) as folder:
            old_files, _ = fetch.unpatched(bump.old, remotes, indexes, folder)
            old = release_range.needs_of(bump.old, old_files)
    except InputError as error:  # A release that the index lost is a good reason to move on.
        warning = f"the two cannot be compared: {code(error.cause, 400)}"
        return replace(bump, warnings=(*bump.warnings, warning))
    if old == new:
        what = "requirements and linked libraries" if bump.pin.wheel else "requirements"
        return replace(bump, checks=(f"Its {what} are the same.",))
    return replace(bump, sections=(*release_range.needs_sections(old, new), *bump.sections))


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
    if pin.kind == "python":
        return code(pin.ref or "no version")
    version = f" (version {code(pin.version)})" if pin.version else ""
    return code(pin.checksum[:12] or pin.ref) + version


def _commits(verb: str, commits: Sequence[commit_log.Commit]) -> list[str]:
    title = f"{verb}: {count(len(commits), 'commit')}"
    parts = section(title, [commit_line(commit) for commit in commits], _MOST_COMMITS)
    numbers = {int(commit.pull_request[1:]) for commit in commits if commit.pull_request}
    if pulls := [code(f"#{number}") for number in sorted(numbers)]:
        parts.insert(1, f"{count(len(pulls), 'pull request')}: {', '.join(capped(pulls, 300))}.")
    return parts
