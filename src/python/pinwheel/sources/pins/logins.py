"""The `user:password@` of a URL, in a form that every reader finds and every message leaves out.

Git, Python and `text.redact` disagree on where a login ends if it holds a bare `@`, `/` or space.
They then take a part of the password for the host, and quote it in their errors.
"""

from __future__ import annotations

import re
from urllib.parse import quote

from pinwheel.errors import InputError
from pinwheel.text import redact

_LOGIN = re.compile(r"(?P<scheme>[\w+.-]+://)(?P<login>[^/?#]*)(?P<rest>@.*)", re.DOTALL)
# What follows the colon is no port, so it is a password that a `/`, `?` or `#` has cut short.
_CUT_LOGIN = re.compile(r"[\w+.-]+://[^/?#:\[]*:(?!\d+[/?#])[^/?#@]*[/?#].*@", re.DOTALL)


def with_encoded_login(url: str, file: str) -> str:
    """The URL with its login percent-encoded. `file` is named if the login's end is not clear."""
    if _CUT_LOGIN.match(url):
        cause = "the password in the URL of this pin, its mirror or its index holds /, ? or #."
        raise InputError(cause, "write those as %2F, %3F and %23.", file)
    if not (parts := _LOGIN.fullmatch(url)):
        return url
    login = quote(parts["login"], safe="%:", errors="surrogateescape")
    return parts["scheme"] + login + parts["rest"]


def without_login(url: str, file: str) -> str:
    return redact(with_encoded_login(url, file))
