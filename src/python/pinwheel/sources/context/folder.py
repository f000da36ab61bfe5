"""One build context: the paths that BuildKit would take for a COPY, an ADD or a bind mount."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, starmap, takewhile
from pathlib import Path

from pinwheel.dockerfile import patterns
from pinwheel.dockerfile.patterns import Rules, Verdict, has_wildcard
from pinwheel.dockerfile.stage import FileRead
from pinwheel.dockerfile.words import SPACE
from pinwheel.errors import InputError
from pinwheel.sources.context import tree
from pinwheel.sources.context.hashes import Hashes
from pinwheel.sources.context.kept_copy import Part
from pinwheel.sources.context.view import DISK, View

HARD_LINK = "\0same file as "  # In an entry, before a path. No path holds a NUL.

# A listed file that is gone may have moved, as when `git gc` packs objects in the background. So
# the context is listed again, or its copy would have that content under neither name.
MOST_LISTINGS = 5

_MOST_HOPS = 4096  # Ends a loop of links.


class Folder:
    """One context, seen through its ignore file."""

    def __init__(
        self,
        root: Path,
        ignore_file: Path | None = None,
        view: View = DISK,
        hashes: Path | None = None,
    ) -> None:
        """Opens a context.

        `hashes` is a folder in which the hashes of its files are kept between runs.
        """
        if sys.getfilesystemencoding() != "utf-8":  # No pattern would match a non-ASCII name.
            raise InputError("this locale does not read file names as UTF-8.", "set PYTHONUTF8=1.")
        self.root, self._view = view.resolve(root), view
        self._ignore = Rules()
        if ignore_file and view.is_file(ignore_file):
            shown = str(ignore_file)
            self._ignore = patterns.parse_ignore_file(view.read(ignore_file, shown), shown)
        self._verdicts = {"": Verdict()}
        self._entries: dict[str, str] = {}
        self._hashes = Hashes(self.root, hashes)

    @classmethod
    def known(cls, root: Path, entries: dict[str, str], linked: Iterable[str]) -> Folder:
        """A private copy, whose files need not be read again, but for the `linked` ones."""
        folder = cls(root)
        folder._entries = {path: entries[path] for path in entries.keys() - set(linked)}
        return folder

    def entries(self, read: FileRead) -> dict[str, str]:
        """A COPY keeps the hard links among its own files, so an entry names its first name."""
        try:
            found = self._listed(read)
        except OSError as error:
            fix = "make it readable, or list it in .dockerignore."
            raise InputError(f"cannot be read: {error.strerror}.", fix, error.filename) from None
        for path, first in self._hard_links(found).items():
            found[path] += HARD_LINK + first
        return found

    def forget_entries(self) -> None:
        self._entries.clear()
        self._hashes.inodes.clear()

    def _listed(self, read: FileRead) -> dict[str, str]:
        for _ in range(MOST_LISTINGS - 1):
            with suppress(FileNotFoundError):
                return self._entries_of(self.select(read))
        return self._entries_of(self.select(read))

    def _hard_links(self, entries: Mapping[str, str]) -> dict[str, str]:
        inodes = self._hashes.inodes
        return tree.hard_links({path: inodes[path] for path in inodes if path in entries})

    def entry(self, path: str) -> str:
        return self._entries.get(path) or self._entries_of({path})[path]

    def _entries_of(self, paths: set[str]) -> dict[str, str]:
        start, locate = os.path.join(self.root, ""), self._view.locate
        places = {path: locate(start + path) for path in paths - self._entries.keys()}
        if places:
            self._view.fill(start + path for path in places)
            self._entries.update(self._hashes.entries(places))
        # In order, since each key sorts them again.
        return {path: self._entries[path] for path in sorted(paths)}

    def part(self, paths: Iterable[str], not_before: int) -> Part:
        """What a copy of these paths holds, in which none is older than `not_before`."""
        entries, times = self._entries_of(tree.with_parents(paths)), self._hashes.times
        raised = {path: max(times[path], not_before * 10**9) for path in entries}
        return Part(self.root, entries, raised, self._hard_links(entries))

    def select(self, read: FileRead) -> set[str]:
        found: set[str] = set()
        if read.match == "parents":
            self._add_with_parents(read.path, found)
        else:
            for start in self.starts(patterns.clean(read.path), read.match != "literal", found):
                found.update(self._below(start, Rules(read.exclude)))
        return found - {""}

    def starts(self, source: str, wildcards: bool, links: set[str]) -> list[str]:
        """Where the matches of a source really are. Adds the links on the way to `links`."""
        return self._starts_in("", source, wildcards, links)

    def _starts_in(self, folder: str, source: str, wildcards: bool, links: set[str]) -> list[str]:
        parts = [part for part in source.split("/") if part]
        fixed = len(list(takewhile(lambda part: not (wildcards and has_wildcard(part)), parts)))
        start = self._follow(folder, "/".join(parts[:fixed]), links)
        if start is None or fixed == len(parts):
            return [] if start is None else [start]
        matches = self._matches(start, "/".join(parts[fixed:]))
        return [end for path in matches if (end := self._follow("", path, links)) is not None]

    def _matches(self, start: str, pattern: str) -> list[str]:
        """Below its first wildcard, BuildKit matches whole paths and enters no link."""
        regex, depth = patterns.wildcard(pattern), patterns.most_slashes(pattern) + 1
        # Where only slashes can match slashes, each part prunes its level.
        parts = pattern.split("/")
        by_level = len(parts) == depth and not re.search(r"\[[^]]*/|\\[]/]", pattern)
        level, skip = [start], len(start) + bool(start)
        found: list[str] = []
        for index in range(depth):
            part = patterns.wildcard(parts[index] if by_level else "*")
            steps = ((at, name) for at in level for name in self._names(at) if part.fullmatch(name))
            level = list(filter(self._is_sent, starmap(posixpath.join, steps)))
            found += [path for path in level if regex.fullmatch(path[skip:])]
        return found

    def _add_with_parents(self, source: str, found: set[str]) -> None:
        """Up to `/./` it is an ordinary source. The rest matches like a line of an ignore file."""
        head, pattern = source.split("/./", 1) if "/./" in source else ("", source)
        pattern = patterns.clean(patterns.clean(pattern).strip(SPACE))
        fixed = list(takewhile(lambda part: not re.search(r"[*?[\\^]", part), pattern.split("/")))
        for root in self.starts(patterns.clean(head), True, found):
            if not self._is_folder(root):  # No pattern applies to the source itself.
                found.add(root)
            elif not re.search(r"\*\*|[\[\\^]", pattern):
                for start in self._starts_in(root, pattern, True, found):
                    found.update(self._below(start, Rules()))
            elif (top := self._follow(root, "/".join(fixed), found)) is not None:
                rules, verdicts = Rules([pattern]), {top: Verdict()}
                for path in islice(self._below(top, Rules()), 1, None):
                    inner = "/".join([*fixed, path[len(top) :].lstrip("/")])
                    verdicts[path] = rules.judge(inner, verdicts[posixpath.dirname(path)])
                found.update(path for path, verdict in verdicts.items() if verdict.matched)
        found.update(parent for path in list(found) for parent in _parents(path))

    def _follow(self, folder: str, source: str, links: set[str]) -> str | None:
        """Resolves links as BuildKit does: the context's root is the root."""
        pending = source.split("/")[::-1]
        for _ in range(_MOST_HOPS):
            if not pending:
                return folder
            part = pending.pop()
            if part in ("", ".", ".."):
                folder = posixpath.dirname(folder) if part == ".." else folder
                continue
            path = posixpath.join(folder, part)
            if not os.path.lexists(self._at(path)) or not self._is_sent(path):
                if ".." not in pending:
                    return None
                folder = path
            elif os.path.islink(self._at(path)):
                links.add(path)
                target = os.readlink(self._at(path))
                folder = "" if target.startswith("/") else folder
                pending += reversed(target.split("/"))
            else:
                folder = path
        return None

    def _below(self, start: str, exclude: Rules) -> Iterator[str]:
        """Lists `start` and what is in it, each folder before its content."""
        yield start
        pending = [(start, Verdict())] if self._is_folder(start) else []
        while pending:
            folder, verdict = pending.pop()
            prefix = f"{folder}/" if folder else ""
            for name, is_folder in self._view.children(self._full(folder)):
                path, judged = prefix + name, verdict
                if exclude:
                    inner = path[len(start) :].lstrip("/")
                    judged = exclude.judge(inner, verdict)
                    if judged.matched and not (is_folder and exclude.may_spare_below(inner)):
                        continue
                if not self._ignore or self._is_sent(path):
                    yield path
                    if is_folder:
                        pending.append((path, judged))

    def _is_sent(self, path: str) -> bool:
        if not self._verdict(path).matched:
            return True
        # An ignored folder is still sent when something in it is taken back.
        return self._ignore.may_spare_below(path) and any(
            self._is_sent(f"{path}/{name}") for name in self._names(path)
        )

    def _verdict(self, path: str) -> Verdict:
        if path not in self._verdicts:
            self._verdicts[path] = self._ignore.judge(path, self._verdict(path.rpartition("/")[0]))
        return self._verdicts[path]

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(self._at(path)) and not os.path.islink(self._at(path))

    def _names(self, path: str) -> list[str]:
        return self._view.names(self._full(path)) if self._is_folder(path) else []

    def _at(self, path: str) -> str:
        return self._view.locate(self._full(path))

    def _full(self, path: str) -> str:
        return os.path.join(self.root, path) if path else str(self.root)


def _parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path
