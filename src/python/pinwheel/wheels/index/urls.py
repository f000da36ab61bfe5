"""The addresses that an index links to."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, quote, urlsplit

from packaging.utils import canonicalize_name

from pinwheel.errors import InputError
from pinwheel.wheels.index.files import Wheel


def split(url: str, what: str) -> SplitResult:
    """A URL with no query. The error leaves it out, since a malformed one cannot be redacted."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https")
        is_whole = parts.port != 0 and (not is_web or (parts.hostname and "@" not in parts.path))
        if is_whole and url.isprintable() and not re.search("[?#]", url):
            return parts
    except ValueError:
        pass
    fix = "write it as https://HOST/PATH, and percent-encode any ?, # or @ that is part of a name."
    raise InputError(f"{what} is not a plain URL.", fix)


def check_base(url: str) -> None:
    parts = split(url, "the base URL")
    if "@" in parts.netloc:
        raise InputError("the base URL holds credentials, which a page would show.", "remove them.")
    if not url or parts.scheme not in ("", "http", "https", "file"):
        fix = "give an http, https or file URL, or a path from the project's page."
        raise InputError("installers cannot download from the base URL.", fix)
    check_template(url, "the base URL")


def check_template(template: str, what: str) -> None:
    if re.search("[{}]", re.sub("{name}|{version}", "", template)):
        raise InputError(f"{what} has an unknown placeholder.", "use {name} or {version}.")


def fill(template: str, wheel: Wheel) -> str:
    name = canonicalize_name(wheel.name.project)
    return template.format(name=name, version=wheel.name.version.public)


def join(base: str, path: str) -> str:
    """The URL of a path below a base.

    `base` may be encoded already. Some servers read a bare + as a space.
    """
    base = re.sub("%(?![0-9A-Fa-f]{2})", "%25", base.rstrip("/"))
    return f"{quote(base, '/:%[]', errors='surrogateescape')}/{quote(path)}"
