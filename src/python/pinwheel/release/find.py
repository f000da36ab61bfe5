"""`find`: the tags of a repository whose images hold a commit, a fix or a package."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property

from pinwheel.cache.local import Store
from pinwheel.errors import BuildError, InputError, RegistryError
from pinwheel.graph.nodes import Pin
from pinwheel.oci import helper_tags
from pinwheel.oci.repository import Repository
from pinwheel.release.provenance import attachments, listing
from pinwheel.release.provenance.published import Published, packages_in
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.sources.pins.at_hand import Sources
from pinwheel.sources.pins.commit_log import missing_fixes
from pinwheel.text import shorten

_REQUESTS_AT_ONCE = 4
_FIX = re.compile(r"#\d{1,9}|[0-9a-f]{7,40}")


@dataclass(frozen=True)
class Query:
    """An image must meet all of these. Each is a name, and a value or an empty one."""

    pins: Sequence[tuple[str, str]] = ()  # At exactly this commit, ref or version.
    fixes: Sequence[tuple[str, str]] = ()
    packages: Sequence[tuple[str, str]] = ()
    patterns: Sequence[str] = ()  # Of tags.

    def check(self) -> None:
        for _, fix in (pair for pair in self.fixes if not _FIX.fullmatch(pair[1])):
            cause = f"{shorten(fix)!r} is no pull request and no commit."
            raise InputError(cause, "write it as in mori=#509.")


@dataclass(frozen=True)
class Answer:
    tag: str
    digest: str
    holds: bool | None  # None where its documents cannot tell.
    only_on: Sequence[str] = ()  # Of an index, the platforms that hold it, unless all do.


class Search:
    """A search of one repository.

    Each search reads every tag, which can move or gain a record. Only packages are kept.
    """

    def __init__(self, repository: Repository, store: Store, sources: Sources) -> None:
        self._repository, self._store, self._sources = repository, store, sources
        self._in_history = cache(self._in_history)  # type: ignore[method-assign]

    def run(self, query: Query, refresh: bool = False) -> list[Answer]:
        query.check()
        key, self._tags = self._repository.name.repository, frozenset(self._repository.tags())
        if not self._tags:
            raise InputError(f"the registry has no tag of {key}.", "check the name.")
        self._refresh = refresh
        tags = [
            tag
            for tag in sorted(self._tags)
            if not helper_tags.is_helper(tag)
            if not query.patterns or any(fnmatch.fnmatchcase(tag, one) for one in query.patterns)
        ]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(filter(None, pool.map(lambda tag: self._answer(tag, query), tags)))

    def _answer(self, tag: str, query: Query) -> Answer | None:
        if (digest := self._repository.digest(tag)) is None:
            return None
        whole = self._published(digest, tag)
        verdicts = {}
        for platform, one in ({"": whole} if whole.records else whole.platforms).items():
            image = one if one is whole else self._published(one.digest, tag)
            own = [self._holds(image.digest, record, query) for record in image.records]
            verdicts[platform] = _any(own) if own else None
        holding = [platform for platform, verdict in verdicts.items() if verdict]
        only_on = holding if len(holding) < len(verdicts) else []
        return Answer(tag, digest, _any([*verdicts.values()]), only_on)

    def _published(self, digest: str, tag: str) -> Published:
        """The list of tags tells which images have a list of attachments, which saves requests."""
        entries = (self._repository.referrers(digest) or []) if self._lists_referrers else []
        if helper_tags.beside(digest) in self._tags:
            entries += attachments.tagged(self._repository, digest)
        return Published(self._repository, digest, tag, entries, is_brief=True)

    @cached_property
    def _lists_referrers(self) -> bool:
        digest = self._repository.digest(min(self._tags))
        return not digest or self._repository.referrers(digest) is not None

    def _holds(self, image: str, record: ReleaseRecord, query: Query) -> bool | None:
        def named(name: str) -> list[listing.Record]:
            return [pin for pin in record.pins if name in ("", listing.own_name(pin))]

        if not all(any(_is_at(pin, value) for pin in named(name)) for name, value in query.pins):
            return False
        verdicts = [_any([self._has_fix(p, fix) for p in named(name)]) for name, fix in query.fixes]
        if query.packages and False not in verdicts:
            packages = self._packages(image, record)
            verdicts += [
                None if packages is None else _has(packages, *one) for one in query.packages
            ]
        return False if False in verdicts else None if None in verdicts else True

    def _has_fix(self, pin: listing.Record, fix: str) -> bool | None:
        def is_in(names: Sequence[str]) -> bool:
            return any(fix == name or (fix[0] != "#" and _same_commit(fix, name)) for name in names)

        if is_in(pin.get("reverts", ())) or not pin.get("commit"):
            return False
        if is_in([pin["commit"], *pin.get("contains", ()), *pin.get("cherry_picks", ())]):
            return True
        found = self._in_history(listing.own_name(pin), pin.get("repo", ""), pin["commit"], fix)
        # A pull request can also have come, or gone, with a commit that the pin picks or reverts.
        is_unsure = fix[0] == "#" and pin.get("reverts" if found else "cherry_picks")
        return None if is_unsure else found

    def _in_history(self, name: str, url: str, commit: str, fix: str) -> bool | None:
        history = self._sources.history(name, url, commit)
        wanted = Pin(name, "", "git", url, "", commit, "", contains=(fix,))
        return not missing_fixes(history, wanted) if history else None

    def _packages(self, image: str, record: ReleaseRecord) -> dict[str, list[str]] | None:
        key = f"packages of {image}"
        found = None if self._refresh else self._store.get("search", key)
        if found is None:
            try:
                found = packages_in(Published(self._repository, image).bill(record))
            except RegistryError:  # A registry that fails says nothing of the image.
                raise
            except BuildError:
                return None
            self._store.put("search", key, found)
        return found


def _any(verdicts: Sequence[bool | None]) -> bool | None:
    return True if True in verdicts else None if None in verdicts else False


def _same_commit(one: str, other: str) -> bool:
    return min(len(one), len(other)) >= 7 and (one.startswith(other) or other.startswith(one))


def _is_at(pin: listing.Record, value: str) -> bool:
    """A git pin's `version` is that of its nearest release, and so does not say where it is."""
    sums = (pin.get("commit", ""), pin.get("sha256", ""))
    names = (pin.get("ref"), None if pin.get("commit") else pin.get("version"))
    return not value or value in names or any(_same_commit(value, one) for one in sums)


def _has(packages: dict[str, list[str]], name: str, version: str) -> bool:
    def plain(text: str) -> str:
        return re.sub("[-_.]+", "-", text.lower())

    own = (
        its
        for key, its in packages.items()
        if plain(name) in map(plain, (key, key.partition("/")[2]))
    )
    return any(fnmatch.fnmatchcase(one, version or "*") for its in own for one in its)
