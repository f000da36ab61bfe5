"""`expire`: removes old nightlies from a repository, and never an image that is still named."""

from __future__ import annotations

import fnmatch
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pinwheel.errors import RegistryRefusedError
from pinwheel.oci import helper_tags, nightlies
from pinwheel.oci.repository import Repository
from pinwheel.provenance import attachments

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
    tags: frozenset[str]  # All of the repository's.


def plan(repository: Repository, rules: Rules) -> Expiry:
    tags = frozenset(repository.tags())
    named = sorted(tag for tag in tags if not helper_tags.is_helper(tag))
    if not (old := _old(named, rules)):
        return Expiry({}, {}, {}, tags)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        pairs = zip(named, pool.map(repository.digest, named))
        digests = {tag: digest for tag, digest in pairs if digest}
        needed = {digest: tag for tag, digest in digests.items() if tag not in old}
        wave = list(needed)
        while wave:  # An index that stays needs its images, which may be nightlies themselves.
            inner: dict[str, str] = {}
            for digest, manifest in zip(wave, pool.map(repository.manifest, wave)):
                entries = manifest.manifests if manifest else ()
                inner.update((entry["digest"], needed[digest]) for entry in entries)
            wave = list(inner.keys() - needed.keys())
            needed = {**inner, **needed}
    candidates = {tag: digest for tag, digest in digests.items() if tag in old}
    doomed = {tag: digest for tag, digest in candidates.items() if digest not in needed}
    spared = {tag: needed[digest] for tag, digest in candidates.items() if digest in needed}
    return Expiry(doomed, spared, needed, tags)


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
    """Each nightly's own tag goes last, so that a run after a kill finds what is left of it."""
    for digest in dict.fromkeys(expiry.doomed.values()):
        tags = (tag for tag, its in expiry.doomed.items() if its == digest)
        for name in expiry.tags.intersection(map(helper_tags.claim, tags)):
            _delete_tag(repository, name, expiry)
        _delete(repository, digest, expiry, set())


def _delete(repository: Repository, digest: str, expiry: Expiry, seen: set[str]) -> None:
    if digest in expiry.needed or digest in seen:
        return
    seen.add(digest)
    manifest, held = repository.manifest(digest), []
    for entry in manifest.manifests if manifest else ():
        try:
            _delete(repository, entry["digest"], expiry, seen)
        except RegistryRefusedError:  # Some registries keep an image for as long as its index.
            held.append(entry["digest"])
    for entry in attachments.listed(repository, digest):
        _delete(repository, entry["digest"], expiry, seen)
    for suffix in ("", *helper_tags.COSIGN_SUFFIXES):
        if (name := helper_tags.beside(digest, suffix)) in expiry.tags:
            _delete_tag(repository, name, expiry)
    for one in (digest, *held):
        repository.delete_manifest(one)


def _delete_tag(repository: Repository, tag: str, expiry: Expiry) -> None:
    if (digest := repository.digest(tag)) and digest not in expiry.needed:
        repository.delete_manifest(digest)
