"""The files that curl and wget have downloaded in a recording."""

from __future__ import annotations

import posixpath
from collections.abc import Collection

from pinwheel.graph.stage_lock import LockedFile, download_id
from pinwheel.packages.recorded.recording import Fetched, Recording


def read(found: Recording, named: Collection[str], may_hold_secrets: bool) -> None:
    """`named` are the URLs that the stage spells out.

    For any other, the lock has the path, by which another machine can ask its server.
    """
    known = set(map(download_id, named))
    for download in found.traffic.of("curl", "wget"):
        request, url_id = download.request, download_id(download.request.url)
        found.doubts.setdefault(request.step, _why_in_vain(request.program))
        if download.is_held:
            found.held.add(download.sha256)
            continue
        path = request.name if url_id in known or may_hold_secrets else request.path
        path = posixpath.normpath(f"{url_id}/{posixpath.normpath(f'/{path}')}")
        found.fetched.append(
            Fetched(LockedFile("url", path, download.sha256), request.url, download.file)
        )
    for request in found.traffic.requests:
        if request.program in ("curl", "wget"):
            found.doubts.setdefault(request.step, f"{request.program} gets no file from a URL.")


def _why_in_vain(program: str) -> str:
    return f"{program} is started by its path, or is not given a whole file's URL as an argument."
