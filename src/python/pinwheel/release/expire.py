"""`expire`: removes old nightlies from a repository, and never an image that is still named."""

from __future__ import annotations

import fnmatch
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pinwheel.oci import helper_tags, nightlies, removal
from pinwheel.oci.repository import Repository

_REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class Rules:
    """A nightly goes only if no rule that is given keeps it."""

    age: float | None = None  # In seconds.
    keep: int | None = None  # Of each series.
    patterns: Sequence[str] = ()


@dataclass(frozen=True)
class Expiry:
    doomed: Mapping[str, str]  # By tag, its digest.
    spared: Mapping[str, str]  # By old tag, another tag that needs its image.
    needed: Mapping[str, str]  # By digest, a tag that needs it.
    digests: Mapping[str, str]  # By tag, for all of the repository's. Empty if nothing is to go.


def plan(repository: Repository, rules: Rules) -> Expiry:
    tags = sorted(set(repository.tags()))
    named = {tag for tag in tags if not helper_tags.is_helper(tag)}
    old = _old(sorted(named), rules)
    if not old and not any(map(helper_tags.marked_digest, tags)):
        return Expiry({}, {}, {}, {})
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        pairs = zip(tags, pool.map(repository.digest, tags))
        digests = {tag: digest for tag, digest in pairs if digest}
        staying = named - old
        needed = {digest: tag for tag, digest in digests.items() if tag in staying}
        wave = list(needed)
        while wave:  # An index that stays needs its images, which may be nightlies themselves.
            inner: dict[str, str] = {}
            for digest, entries in zip(wave, pool.map(repository.entries_of, wave)):
                inner.update((entry["digest"], needed[digest]) for entry in entries)
            wave = list(inner.keys() - needed.keys())
            needed = {**inner, **needed}
    candidates = {tag: digest for tag, digest in digests.items() if tag in old}
    doomed = {tag: digest for tag, digest in candidates.items() if digest not in needed}
    spared = {tag: needed[digest] for tag, digest in candidates.items() if digest in needed}
    return Expiry(doomed, spared, needed, digests)


def _old(tags: Sequence[str], rules: Rules) -> set[str]:
    series: dict[str, list[tuple[int, str]]] = {}
    for tag in tags:
        is_meant = not rules.patterns or any(
            fnmatch.fnmatchcase(tag, one) for one in rules.patterns
        )
        if is_meant and (found := nightlies.parse(tag)):
            series.setdefault(found.series, []).append((found.ended, tag))
    old = set()
    for members in series.values():
        kept = sorted({ended for ended, _ in members}, reverse=True)[: rules.keep or 0]
        for ended, tag in members:
            if ended not in kept and (rules.age is None or ended < time.time() - rules.age):
                old.add(tag)
    return old


def delete(repository: Repository, expiry: Expiry) -> None:
    """Deletes the doomed images with their documents, and finishes an interrupted run's work."""
    doomed = list(dict.fromkeys(expiry.doomed.values()))
    removal.remove(repository, tags=expiry.digests, doomed=doomed, kept=expiry.needed)
