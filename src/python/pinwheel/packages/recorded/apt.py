"""The debs of a recording. apt tells its download method which suite each is of."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from pinwheel.graph.stage_lock import FLAT, LockedFile, repository_id
from pinwheel.packages.addresses import plain_address
from pinwheel.packages.recorded.recording import Fetched, Recording, StaysOpen
from pinwheel.packages.step_folder import MOUNTED_AT

_HELD = re.compile(rf"file:{MOUNTED_AT}/deb/(\w+)\.deb")


@dataclass(frozen=True)
class _Deb:
    """One that apt has asked for."""

    url: str
    sha256: str  # Empty where the index has only other hashes.
    repository: str
    release: str  # The word after the URL in apt's sources. Empty for `/`.
    component: str  # Empty in a flat repository.

    @property
    def suite(self) -> str:
        return self.release if self.component else FLAT

    @property
    def path(self) -> str:
        """Below its repository. Empty if it is elsewhere, as after a redirect."""
        url, top = _bare(self.url), _bare(self.repository)
        return url.removeprefix(f"{top}/") if url.startswith(f"{top}/") else ""


def read(found: Recording, mirrors: Collection[str]) -> None:
    """`mirrors` are this machine's sources, whose addresses are others on another machine."""
    by_url = {_bare(one.request.url): one for one in found.traffic.of("apt")}
    chosen: dict[str, _Deb] = {}
    # apt asks anew after a redirect, and after a failure it tries the next source.
    for deb in sorted(_debs(found), key=lambda deb: (not deb.path, _bare(deb.url) not in by_url)):
        download = by_url.get(_bare(deb.url))
        chosen.setdefault(deb.sha256 or (download.sha256 if download else ""), deb)
    contents = {download.sha256: download.file for download in by_url.values()}
    for sha256, deb in chosen.items():
        if not sha256 and (contents or not deb.path):
            continue
        if not deb.path:
            raise StaysOpen("apt takes a file from outside the folder of its repository.", deb.url)
        suite = _suite_in_lock(deb, chosen.values(), mirrors)
        file = LockedFile("deb", deb.path, sha256, f"{suite} {deb.component}".strip())
        found.fetched.append(Fetched(file, deb.repository, contents.get(sha256)))
        if fields := _release_fields("".join(found.texts("*/releases")), deb):
            found.suites.setdefault(suite, fields)


def _debs(found: Recording) -> Iterator[_Deb]:
    for log in found.texts("*/apt"):
        has_updated = False
        for message in (one for one in log.split("\n\n") if one.startswith("600 URI Acquire")):
            asked = dict(re.findall(r"(?m)^([\w-]+): (.*)$", message))
            url, repository = asked["URI"], asked.get("Target-Repo-URI", "")
            if held := _HELD.match(url):
                found.held.add(held[1])
            if not url.startswith(("http:", "https:")):
                continue
            found.sources.add(repository)
            has_updated |= url.endswith("/InRelease")
            # Its Target-Type is only the ending of the file's name.
            if repository and "Index-File" not in asked:
                found.reuses_lists |= not has_updated
                release, component = (
                    asked.get(f"Target-{n}", "") for n in ("Release", "Component")
                )
                yield _Deb(url, asked.get("Expected-SHA256", ""), repository, release, component)


def _suite_in_lock(deb: _Deb, every: Collection[_Deb], mirrors: Collection[str]) -> str:
    """Half of all vendors call their suite `stable`, so the name alone may not do."""
    own = repository_id(deb.repository, deb.release)
    namesakes = {repository_id(d.repository, d.release) for d in every if d.suite == deb.suite}
    is_mirror = plain_address(deb.repository) in map(plain_address, mirrors)
    return deb.suite if is_mirror or namesakes == {own} else f"{deb.suite}@{own}"


def _bare(url: str) -> str:
    """Without its scheme and login, and in one spelling."""
    return posixpath.normpath(unquote(re.sub(r"^\w+://([^/]*@)?", "", url)))


def _release_fields(releases: str, deb: _Deb) -> dict[str, str]:
    """apt names its copy of a Release file after the URL."""
    folder = f"{deb.repository}/{'dists/' if deb.component else ''}{deb.release}"
    rows = re.findall(r"(?m)^/var/lib/apt/lists/(\S+)_(?:In)?Release:(\w+): *(.*)$", releases)
    own = (row for row in rows if _bare(row[0].replace("_", "/")) == _bare(folder))
    return {name: value for _, name, value in own}
