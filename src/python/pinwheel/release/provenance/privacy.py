"""What a published document may say of a URL or a path."""

from __future__ import annotations

import re


def without_credentials(text: str) -> str:
    """A query may be a signature. An SSH user's name is no secret, and a clone needs it."""
    text = re.sub(r"(?<=://)((?<=ssh://)[^/\s:@]+@(?![^/\s]*@))?(?:[^/\s]*@)?", r"\1", text)
    return re.sub(r"(://[^\s?]*)\?[^\s#]*", r"\1", text)


def is_on_disk(location: str) -> bool:
    return location.startswith(("/", "~", "file:"))
