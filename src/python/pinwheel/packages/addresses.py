"""The URLs of package sources: finding them in a text, and the hash that a lock has of one."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping, Sequence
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


def origin_of(url: str) -> str:
    """A URL without its path."""
    return "/".join(url.split("/")[:3])


def snapshots(template: str, dates: Sequence[int], sources: Iterable[str]) -> list[str]:
    """Where a snapshot archive may have a file that `sources` had at one of these times.

    The template is in apt's spelling. An archive serves its last import before the time asked,
    which lacks a file that was new then.
    """
    times = (time.gmtime(date + days * 86_400) for days in (0, 1, 7) for date in dates)
    paths = {"/".join(plain_address(source).split("/")[3:]) for source in sources}
    return [
        template.replace("@SNAPSHOTID@", time.strftime("%Y%m%dT%H%M%SZ", one)).replace(
            "@PATH@", path
        )
        for one in times
        for path in (sorted(paths) if "@PATH@" in template else [""])
    ]
