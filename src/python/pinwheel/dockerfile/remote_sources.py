"""Telling the sources of an ADD apart: a path or a URL, git or a file, fixed or able to change."""

from __future__ import annotations

import re

_REMOTE = re.compile(r"(https?|git|ssh)://|[A-Za-z0-9_-]+@[A-Za-z0-9.-]+:")
_COMMIT = re.compile(r"(#|[?&](checksum|commit)=)[0-9a-f]{40}($|[:&#])")


def is_remote(source: str) -> bool:
    return bool(_REMOTE.match(source))


def is_git(source: str) -> bool:
    return not source.startswith("http") or bool(re.search(r"\.git([#?]|$)", source))


def is_pinned(source: str, checksum: str) -> bool:
    """Whether a remote source can only give one content. `checksum` is the value of --checksum."""
    return bool(checksum or (is_git(source) and _COMMIT.search(source)))
