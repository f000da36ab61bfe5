"""The Go modules of a recording: the files that a module proxy has under `MODULE/@v/`."""

from __future__ import annotations

import re
from urllib.parse import unquote

from pinwheel.graph.stage_lock import LockedFile
from pinwheel.packages.recorded.recording import Fetched, Recording, StaysOpen
from pinwheel.packages.traffic import Download

_OF_A_RELEASE = re.compile(r"/@v/[^/]+\.(?:info|mod|zip)$")


def read(found: Recording) -> None:
    downloads = [one for one in found.traffic.of("go") if _OF_A_RELEASE.search(one.request.path)]
    proxies = {proxy for one in downloads if (proxy := _proxy_of(one))}
    for download in downloads:
        url = unquote(download.request.url)
        found.doubts.setdefault(download.request.step, "the step gives Go its own GOPROXY.")
        if not (proxy := max((p for p in proxies if url.startswith(f"{p}/")), default="", key=len)):
            raise StaysOpen("a Go module is from a proxy that serves it under another name.", url)
        file = LockedFile("go", url.removeprefix(f"{proxy}/"), download.sha256)
        found.fetched.append(Fetched(file, proxy, download.file))
    found.sources.update(proxies)


def _proxy_of(download: Download) -> str:
    """Only a go.mod tells where the proxy's own path ends and the module's starts."""
    if not download.request.name.endswith(".mod"):
        return ""
    text = download.file.read_text(encoding="utf-8", errors="replace")
    if not (module := re.search(r'(?m)^module\s+"?([^\s"]+)', text)):
        return ""
    escaped = re.sub("[A-Z]", lambda capital: f"!{capital[0].lower()}", module[1])
    return unquote(download.request.url).rpartition(f"/{escaped}/@v/")[0]
