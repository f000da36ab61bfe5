"""Deletes images from a repository, each before the documents and signatures that belong to it.

In that order, a refusal or a kill never leaves an image without its signature. But once the image
is gone, nothing leads to its documents. So each manifest that is to go first gets a *mark*: a tag
that holds its digest in its name. The next run finishes whatever is still marked.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Callable

from pinwheel.errors import RegistryError, RegistryRefusedError
from pinwheel.oci import helper_tags
from pinwheel.oci.manifests import EMPTY, EMPTY_BLOB, MANIFEST, Manifest
from pinwheel.oci.repository import Repository

# Every mark names this manifest. Its digest is fixed, so it can be found even with no tag left.
_MARKER = Manifest.of(
    MANIFEST, artifactType="application/vnd.pinwheel.removal", config=EMPTY, layers=[EMPTY]
)


def remove(
    repository: Repository, tags: Mapping[str, str], doomed: Sequence[str], kept: Collection[str]
) -> None:
    """Deletes the manifests `doomed`, and what an interrupted run left.

    `tags` gives the digest of every tag. `kept` holds the digests that must stay, with the entries
    of each index among them.
    """
    removal = _Removal(repository, tags)
    marked = [digest for tag in tags if (digest := helper_tags.marked_digest(tag))]
    # An image that several doomed indexes hold goes with the last of them.
    members = {root: _parents_first([root], removal.entries_of, skipped=kept) for root in doomed}
    holders = Counter(digest for digests in members.values() for digest in digests)
    if marked:
        # What was marked may have been given a new name since, or be spared by today's rules.
        in_use = _parents_first([*kept, *holders], removal.dependents_of, skipped=())
        removal.delete_in_order(_parents_first(marked, removal.dependents_of, skipped={*in_use}))
    removal.clear_marks()
    staying = {*kept, *holders}
    for root, digests in members.items():
        holders.subtract(digests)
        staying.difference_update(digest for digest in digests if not holders[digest])
        removal.delete_in_order(_parents_first([root], removal.dependents_of, skipped=staying))


def _parents_first(
    roots: Iterable[str], children_of: Callable[[str], Iterable[str]], skipped: Container[str]
) -> list[str]:
    """The roots and all that they lead to, each before everything that it leads to."""
    seen: set[str] = set()
    children_first = []

    def visit(digest: str) -> None:
        if digest not in seen and digest not in skipped:
            seen.add(digest)
            for child in children_of(digest):
                visit(child)
            children_first.append(digest)

    for root in roots:
        visit(root)
    return children_first[::-1]


class _Removal:
    """What one run knows of a repository's tags and manifests, and the requests that delete."""

    def __init__(self, repository: Repository, tags: Mapping[str, str]) -> None:
        self._repository, self._digest_by_tag = repository, tags
        self._tags_by_digest: dict[str, set[str]] = defaultdict(set)
        for tag, digest in tags.items():
            self._tags_by_digest[digest].add(tag)
        self._entries: dict[str, list[str]] = {}
        self._can_clear_marks = False

    def entries_of(self, digest: str) -> list[str]:
        """The manifests that an index holds. An index of BuildKit's cache holds blobs instead."""
        if digest not in self._entries:
            self._entries[digest] = [
                entry["digest"]
                for entry in self._repository.entries_of(digest)
                if entry.get("mediaType", MANIFEST).endswith("+json")
            ]
        return self._entries[digest]

    def dependents_of(self, digest: str) -> list[str]:
        """The manifests that are there for this one's sake."""
        referrers = [entry["digest"] for entry in self._repository.referrers(digest) or ()]
        tags = [helper_tags.beside(digest, end) for end in ("", *helper_tags.COSIGN_SUFFIXES)]
        tags += map(helper_tags.claim, sorted(self._tags_by_digest[digest]))
        tagged = [self._digest_by_tag[tag] for tag in tags if tag in self._digest_by_tag]
        return [*self.entries_of(digest), *referrers, *tagged]

    def delete_in_order(self, digests: Sequence[str]) -> None:
        # One request that takes a manifest with its tags cannot be interrupted, and needs no mark.
        if not digests or (len(digests) == 1 and self._delete_with_tags(digests[0])):
            return
        self._check_that_marks_can_be_cleared()
        for digest in digests:
            self._put_mark(helper_tags.removal_mark(digest))
        for digest in digests:
            self._delete(digest)
        self.clear_marks()

    def clear_marks(self) -> None:
        if self._repository.digest(_MARKER.digest):
            self._delete(_MARKER.digest)
            self._can_clear_marks = True

    def _check_that_marks_can_be_cleared(self) -> None:
        """Tries it with one mark, so that a registry which cannot delete is not littered."""
        if self._can_clear_marks:
            return
        if not self._tags_by_digest[_MARKER.digest]:
            # A registry with no DELETE at all says so even of a manifest that it lacks.
            with suppress(RegistryRefusedError):
                self._repository.delete_manifest(_MARKER.digest)
            self._put_mark(helper_tags.removal_mark(_MARKER.digest))
            self.clear_marks()

    def _put_mark(self, tag: str) -> None:
        marks = self._tags_by_digest[_MARKER.digest]
        if not marks:
            self._repository.put_blob(EMPTY, EMPTY_BLOB)
        if tag not in marks:
            self._repository.put_manifest(_MARKER, tag)
            marks.add(tag)

    def _delete(self, digest: str) -> None:
        if self._delete_with_tags(digest):
            return
        self._delete_tags(digest)
        try:
            self._repository.delete_manifest(digest)
        except RegistryRefusedError as error:
            cause = f"cannot delete {self._repository.name.repository}@{digest}: {error.cause}"
            fix = "check that the login may delete and that no other index holds it, and run again."
            raise RegistryError(cause, fix) from None

    def _delete_with_tags(self, digest: str) -> bool:
        """False if the registry refuses, as some do for as long as the manifest has a tag."""
        try:
            self._repository.delete_manifest(digest)
        except RegistryRefusedError:
            return False
        self._delete_tags(digest)  # Most registries have dropped them by now, but not all.
        return True

    def _delete_tags(self, digest: str) -> None:
        for tag in sorted(self._tags_by_digest.pop(digest, ())):
            if self._repository.digest(tag) == digest:  # Else it is gone, or was just moved.
                self._repository.delete_tag(tag)
