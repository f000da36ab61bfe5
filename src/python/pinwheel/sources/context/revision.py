"""The working tree as it was at a git revision, without checking all of it out.

Only the files that git reports as changed, or could not report, are written anew. The rest are
read where they lie, so a file that git ignores counts as unchanged. A changed file is empty until
it is read, since to check it out can mean a download, as with Git LFS.
"""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pinwheel.errors import InputError
from pinwheel.sources.context.view import View
from pinwheel.sources.git.command import complaint, run_git
from pinwheel.text import shorten

_ABSENT, _LINK, _SUBMODULE = "000000", "120000", "160000"


class _Checkout(NamedTuple):
    """A repository or a submodule, and an index file that holds its old commit."""

    top: Path
    index_file: str


@contextmanager
def tree_at(revision: str, inside: Path) -> Iterator[PastTree]:
    found = run_git("-C", inside, "rev-parse", "--show-toplevel")
    if found.returncode:
        cause = f"cannot compare with {shorten(revision)}: {complaint(found)}."
        raise InputError(cause, "run this in a git checkout, or use --set.", str(inside))
    top = Path(os.fsdecode(found.stdout).removesuffix("\n")).resolve()
    commit = _commit(top, revision)
    if commit is None:
        fix = "check the name. A shallow clone needs `git fetch` for it first."
        raise InputError(f"git knows no revision {shorten(revision)}.", fix, str(top))
    with tempfile.TemporaryDirectory(prefix="pinwheel-") as scratch:
        yield PastTree(top, commit, Path(scratch))


class PastTree(View):
    def __init__(self, top: Path, commit: str, scratch: Path) -> None:
        self._scratch, self._old = scratch, str(scratch / "tree")
        self._written: set[str] = set()  # These are in `_old`, under their absolute paths.
        self._absent: set[str] = set()
        self._empty: dict[str, _Checkout] = {}  # Those of `_written` that have yet to be filled.
        self._same_mode: set[str] = set()
        self._add_repository(top, commit)
        self.changed = frozenset(self._written | self._absent)
        self._settle_folders(str(top))

    def locate(self, path: str) -> str:
        return self._old + path if path in self._written or self._is_absent(path) else path

    def fill(self, paths: Iterable[str]) -> None:
        wanted: dict[_Checkout, list[str]] = {}
        for path in paths:
            if checkout := self._empty.pop(path, None):
                wanted.setdefault(checkout, []).append(path)
        for checkout, own in wanted.items():
            self._check_out(checkout, own)

    def names(self, folder: str) -> list[str]:
        found = set()
        for place in (folder, self._old + folder):
            if os.path.isdir(place) and not os.path.islink(place):
                found.update(os.listdir(place))
        return [n for n in found if os.path.lexists(self.locate(os.path.join(folder, n)))]

    def _is_absent(self, path: str) -> bool:
        return path in self._absent or any(parent in self._absent for parent in _parents(path))

    def _add_repository(self, top: Path, commit: str) -> None:
        diff = ("diff", "--raw", "-z", "--no-renames", "--no-abbrev", "--no-ext-diff")
        rows = _git(top, *diff, "--no-relative", "--ignore-submodules=none", commit, "--")
        wanted = {}
        for head, name in zip(rows[::2], rows[1::2]):
            old_mode, new_mode, old_object, *_ = head[1:].split()
            path = top / name
            if old_mode == new_mode == _SUBMODULE and _is_checked_out(path, old_object):
                self._add_repository(path, old_object)
            elif old_mode in (_ABSENT, _SUBMODULE):  # Files that we can't see all count as new.
                self._absent.add(str(path))
            else:
                wanted[name] = old_mode == new_mode
        untracked = _git(top, "ls-files", "-z", "--others", "--exclude-standard")
        for name in _unreported(top, commit, [*rows[1::2], *untracked]):
            wanted.setdefault(name, True)
        self._absent.update(str(top / name) for name in untracked if name not in wanted)
        self._write(top, commit, wanted)
        if commit != _commit(top, "HEAD"):  # For a stage that copies the history too.
            self._absent.add(str(top / ".git"))

    def _write(self, top: Path, commit: str, same_mode: dict[str, bool]) -> None:
        if not same_mode:
            return
        checkout = _Checkout(top, str(self._scratch / f"index-{len(self._written)}"))
        _git(
            top,
            "-c",
            "core.splitIndex=false",
            "read-tree",
            commit,
            GIT_INDEX_FILE=checkout.index_file,
        )
        rows = _git(top, "ls-files", "-z", "--stage", GIT_INDEX_FILE=checkout.index_file)
        links = {row.partition("\t")[2] for row in rows if row.startswith(_LINK)}
        for name, is_same in same_mode.items():
            self._written.add(path := str(top / name))
            if is_same:
                self._same_mode.add(path)
            if name not in links:
                os.makedirs(os.path.dirname(self._old + path), exist_ok=True)
                Path(self._old + path).touch()
                self._empty[path] = checkout
        self._check_out(checkout, [str(top / name) for name in same_mode if name in links])

    def _check_out(self, checkout: _Checkout, paths: Sequence[str]) -> None:
        if not paths:
            return
        top = checkout.top
        names = b"".join(os.fsencode(os.path.relpath(path, top)) + b"\0" for path in paths)
        command = ("checkout-index", "--force", f"--prefix={self._old}{top}/", "-z", "--stdin")
        # Where the commit has no .gitattributes, git would fall back on the working tree's.
        (empty := self._scratch / "empty").mkdir(exist_ok=True)
        _git(top, f"--work-tree={empty}", *command, stdin=names, GIT_INDEX_FILE=checkout.index_file)
        for path in self._same_mode.intersection(paths):
            # Git keeps one bit of a mode, so the others are as they are now.
            if os.path.isfile(path) and not os.path.islink(path):
                os.chmod(self._old + path, stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRUSR)

    def _settle_folders(self, top: str) -> None:
        """Brings back the folders of deleted files, and drops those that hold only new ones."""
        for path in list(self._written):
            for parent in _parents(path):
                if parent in self._absent or not os.path.isdir(parent) or os.path.islink(parent):
                    self._written.add(parent)
        folders = {parent for path in self._absent for parent in _parents(path)}
        for folder in sorted(folders, key=len, reverse=True):
            if len(folder) > len(top) and folder not in self._written and not self.names(folder):
                self._absent.add(folder)


def _unreported(top: Path, commit: str, changed: list[str]) -> list[str]:
    """The commit's files that may differ from those here, although `git diff` is silent."""
    attributes = (name for name in changed if os.path.basename(name) == ".gitattributes")
    folders = tuple(name.removesuffix(".gitattributes") for name in attributes)
    # A small letter marks a file as assumed unchanged, and an S as outside the working tree.
    flagged = (row[2:] for row in _git(top, "ls-files", "-z", "-v") if row[0] in "hsS")
    unwatched = {name for name in flagged if os.path.lexists(top / name)}
    # Git compares a text file after it has converted its line endings.
    texts = (":(attr:text)", ":(attr:text=auto)", ":(attr:eol=lf)", ":(attr:eol=crlf)")
    for head, _, name in (r.partition("\t") for r in _git(top, "ls-files", "-z", "--eol", *texts)):
        stored, here, *_ = head.split()
        if here != ("w/crlf" if "eol=crlf" in head else f"w/{stored[2:]}"):
            unwatched.add(name)
    if not folders and not unwatched:
        return []
    rows = (row.partition("\t") for row in _git(top, "ls-tree", "-r", "-z", commit))
    files = (name for head, _, name in rows if not head.startswith(_SUBMODULE))
    return [name for name in files if name in unwatched or name.startswith(folders)]


def _parents(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path


def _is_checked_out(submodule: Path, commit: str) -> bool:
    return (submodule / ".git").exists() and _commit(submodule, commit) is not None


def _commit(top: Path, revision: str) -> str | None:
    wanted = f"{revision}^{{commit}}"
    found = run_git("-C", top, "rev-parse", "--verify", "--quiet", "--end-of-options", wanted)
    return None if found.returncode else found.stdout.decode().strip()


def _git(top: Path, *args: str, stdin: bytes = b"", **env: str) -> list[str]:
    result = run_git("-C", top, *args, stdin=stdin, GIT_OPTIONAL_LOCKS="0", **env)
    if result.returncode:
        raise InputError(f"git failed: {complaint(result)}.", "repair the checkout.", str(top))
    return os.fsdecode(result.stdout).split("\0")[:-1]
