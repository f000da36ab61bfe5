"""What a published document may say of a URL or a build arg."""

from __future__ import annotations

import re

WITHHELD = "(withheld)"

_SECRET = re.compile(
    r"TOKEN(?!I[SZ]ER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(KEY|AUTH|(^|_)(PASS|PWD|PAT))(_|$)",
    re.IGNORECASE,
)


def without_credentials(text: str) -> str:
    """A query may be a signature. An SSH user's name is no secret, and a clone needs it."""
    text = re.sub(r"(?<=://)((?<=ssh://)[^/\s:@]+@(?![^/\s]*@))?(?:[^/\s]*@)?", r"\1", text)
    return re.sub(r"(://[^\s?]*)\?[^\s#]*", r"\1", text)


def is_on_disk(location: str) -> bool:
    return location.startswith(("/", "~", "file:"))


def arg_value(name: str, value: str) -> str:
    return WITHHELD if value and _SECRET.search(name) else without_credentials(value)
