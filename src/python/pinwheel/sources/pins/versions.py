"""A commit's version, from the tags of its project's releases."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.pins.git_cache import Repository

# What comes before the version, and the version.
_VERSION_TAG = re.compile(r"(?:(.*?)[-/_])??(?:[vV](?=\d)|(?=\d+\.\d))([^+]+)(?:\+.*)?")
_NAMES_NO_PROJECT = {"", "rel", "release", "releases", "version"}


def version_of(repo: Repository, pin: Pin) -> str:
    """A release's own version. A distance or a commit in it would make every wheel differ."""
    repo.require_refs()
    repo.require_history(pin.checksum)
    releases = _releases(repo, pin)
    nearest = _nearest(repo, pin.checksum, releases)
    if found := _branched_off(repo, pin.checksum, releases, nearest) or nearest or pin.version:
        return str(found)
    cause = f"no tag in the history of {pin.checksum[:12]} gives a version."
    fix = 'set one yourself, like version = "0.1.0".'
    raise InputError(cause, fix, pin.file, pin.lines.get("version", 0))


def _releases(repo: Repository, pin: Pin) -> dict[str, Version]:
    """The versions of the pin's releases, by tag.

    A repository may release other things too, as with `gateway-v0.3.1`.
    """
    families: dict[str, dict[str, Version]] = {}
    marked: dict[str, set[tuple[str, str]]] = {}  # Each family's commits, with their versions.
    for row in repo.read(
        "tag", "--format=%(refname:strip=2) %(objectname) %(*objectname)"
    ).splitlines():
        tag, *_, commit = row.split()
        if found := _VERSION_TAG.fullmatch(tag):
            with suppress(InvalidVersion):
                family, version = (found[1] or "").lower(), Version(found[2])
                families.setdefault(family, {})[tag] = version
                marked.setdefault(family, set()).add((commit, version.base_version))
    repository = pin.location.rstrip("/").rpartition("/")[2].removesuffix(".git")
    names = {*_NAMES_NO_PROJECT, repository.lower(), pin.name.partition("/")[0].lower()}
    ours = {mark for name in names for mark in marked.get(name, ())}
    # Tags with another prefix are the project's if there are no others, or if they mark the same.
    wanted = (name for name in families if len(families) == 1 or marked[name] & ours)
    return {tag: version for name in wanted for tag, version in families[name].items()}


def _nearest(repo: Repository, commit: str, releases: Mapping[str, Version]) -> Version | None:
    merged = [tag for tag in repo.read("tag", "--merged", commit).split() if tag in releases]
    if not merged:
        return None
    matches = (f"--match={tag}" for tag in merged)
    nearest = repo.read("describe", "--tags", "--abbrev=0", *matches, commit).strip()
    # A release is often tagged on the same commit as its last candidate.
    beside = repo.read("tag", "--points-at", f"refs/tags/{nearest}^{{commit}}").split()
    return max(releases[tag] for tag in (nearest, *beside) if tag in releases)


def _branched_off(
    repo: Repository, commit: str, releases: Mapping[str, Version], nearest: Version | None
) -> Version | None:
    """The highest release, above `nearest`, whose branch left the main one before the commit."""
    if releases.keys() & set(repo.read("tag", "--points-at", commit).split()):
        return None
    aside = repo.read("tag", "--no-merged", commit, "--no-contains", commit).split()
    higher = [tag for tag in aside if tag in releases and (not nearest or releases[tag] > nearest)]
    main = repo.resolve("HEAD").commit if higher else ""
    for tag in sorted(higher, key=releases.__getitem__, reverse=True):
        fork = repo.run("merge-base", main, f"refs/tags/{tag}").stdout.decode().strip()
        if fork and not repo.run("merge-base", "--is-ancestor", fork, commit).returncode:
            return releases[tag]
    return None
