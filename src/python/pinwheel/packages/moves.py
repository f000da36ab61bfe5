"""How one list of locked files differs from another, by package."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from pinwheel.graph.stage_lock import LockedFile, plain_name

_COMPLAINT = re.compile(
    "unmet dependencies|conflict is caused by|ERROR: |No solution found|Could not solve"
)


@dataclass(frozen=True)
class Move:
    package: str  # As in deb/curl.
    old: str  # Empty if it is new.
    new: str  # Empty if it is gone.

    def __str__(self) -> str:
        return f"{self.package}: {self.old or 'none'} -> {self.new or 'none'}"


def package_of(file: LockedFile) -> str:
    return f"{file.kind}/{file.release[0]}"


def is_named(file: LockedFile, names: Collection[str]) -> bool:
    """Whether a file's package is named, as `curl` or as `deb/curl`."""
    wanted = set(map(plain_name, names))
    return bool({plain_name(file.release[0]), plain_name(package_of(file))} & wanted)


def moves(old: Iterable[LockedFile], new: Sequence[LockedFile]) -> list[Move]:
    now_known = {file.sha256: file for file in new}  # Format 2 has names from files' names.
    before = _by_package(now_known.get(file.sha256, file) for file in old)
    after = _by_package(new)
    found = []
    for name in sorted({*before, *after}):
        was, now = before.get(name, set()), after.get(name, set())
        if {file.sha256 for file in was} != {file.sha256 for file in now}:
            same = _versions(was) == _versions(now)
            found.append(Move(name, _versions(was), _versions(now) + " (another file)" * same))
    return found


def replacements(old: LockedFile, new: Sequence[LockedFile]) -> list[LockedFile]:
    """The files of other releases that the same suite or channel has now given in place of one."""
    same = [file for file in new if _place(file) == _place(old)]
    has_stayed = any(file.sha256 == old.sha256 or file.release == old.release for file in same)
    return [] if has_stayed else same


def blamed(files: Sequence[LockedFile], output: str) -> list[LockedFile]:
    """The files whose packages a solver's complaint names most often. It names their users too."""
    complaint = _COMPLAINT.split(output, maxsplit=1)[-1]
    words = Counter(plain_name(word) for word in re.findall(r"\w[\w+.-]*[\w+]", complaint))
    counts = [words[plain_name(file.release[0])] for file in files]
    return [file for file, count in zip(files, counts) if count and count == max(counts)]


def _place(file: LockedFile) -> tuple[str, str]:
    is_in_path = file.kind in ("conda", "url")
    where = file.path.split("/")[0] if is_in_path else re.sub(r"@\w+", "", file.suite)
    return package_of(file), where


def _by_package(files: Iterable[LockedFile]) -> dict[str, set[LockedFile]]:
    found: dict[str, set[LockedFile]] = {}
    for file in files:
        found.setdefault(package_of(file), set()).add(file)
    return found


def _versions(files: Iterable[LockedFile]) -> str:
    return ", ".join(sorted({file.release[1] for file in files}))
