"""The URLs of package sources: finding them in a text, and the hash that a lock has of one."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from pinwheel.graph.stage_lock import text_hash

_URL = re.compile(r"""https?://[^\s"'`<>|;\\()\[\],]+""")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")


def plain_address(url: str) -> str:
    """One spelling for a source's URL, with no login, token or default port."""
    scheme, _, rest = re.split("[?#]", url)[0].partition("://")
    host, _, path = rest.partition("/")
    port = {"http": ":80", "https": ":443"}.get(scheme, "")
    host = host.rpartition("@")[2].removesuffix(port).lower()
    path = re.sub(r"^t/[\w-]+/", "", unquote(path))
    return f"{scheme}://{host}/{path}".rstrip("/")


def address_hash(url: str) -> str:
    return text_hash(plain_address(url))


def urls_in(texts: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    def value(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2], match[0])

    found = (url for text in texts for url in _URL.findall(_VARIABLE.sub(value, text)))
    return [url for url in dict.fromkeys(found) if re.match(r"\w+://[^/]", url)]


def at_snapshot(template: str, date: int) -> str:
    """apt's own spelling of a snapshot archive has @SNAPSHOTID@ for the time."""
    return template.replace("@SNAPSHOTID@", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(date)))
