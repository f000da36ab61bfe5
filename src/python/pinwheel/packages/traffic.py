"""What the steps of one recording have asked of the network, and what they were given."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pinwheel.packages.addresses import origin_of

# By the start of a User-Agent, the programs whose files a locked step can be given.
_PROGRAMS = {
    "Debian APT-": "apt",
    "pip/": "pip",
    "uv/": "uv",
    "conda/": "conda",
    "cargo": "cargo",
    "curl/": "curl",
    "Wget": "wget",
}
# mamba, rattler and others ask for these as conda does.
_OF_A_CHANNEL = re.compile(
    r"/(?:noarch|linux-\w+)/(?:\w*repodata[\w.]*|shards/.*|.+\.(?:conda|tar\.bz2|msgpack\.zst))$"
    r"|/(?:notices|channeldata|terms)\.json$"
)
# Every program that is written in Go has the same User-Agent.
_OF_A_GO_PROXY = re.compile(r"/@v/[^/]+$|/@latest$|/sumdb/|^/(?:lookup/.+@|tile/\d|latest$)")


@dataclass(frozen=True)
class Request:
    step: int  # Among the stage's networked steps.
    agent: str
    method: str
    url: str  # The one that the program first asked for, before any redirect.

    @property
    def program(self) -> str:
        """Empty for one that no lock can serve."""
        if self.agent.startswith("Go-http-client/") and _OF_A_GO_PROXY.search(self.path):
            return "go"
        known = (name for start, name in _PROGRAMS.items() if self.agent.startswith(start))
        return next(known, "conda" if _OF_A_CHANNEL.search(self.path) else "")

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.url).path)

    @property
    def name(self) -> str:
        """The last part of its path."""
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def why_unlockable(self) -> str:
        """Empty if a lock may be able to answer it. The text names no host."""
        if not self.program:
            name = re.match(r"[A-Za-z][\w.-]{0,40}", self.agent)
            return f"it downloads with {name[0] if name else 'a program that gives no name'}."
        if self.method != "GET" and self.program in ("curl", "wget"):
            return f"{self.program} sends a {self.method} request, which is no download."
        return ""


@dataclass(frozen=True)
class Download:
    """A request that was answered with a whole file."""

    request: Request
    final_url: str
    headers: dict[str, str]  # Those that say how to read the file.
    file: Path
    sha256: str
    is_held: bool = False  # It came from the old lock, and not from its source.


@dataclass
class Traffic:
    requests: list[Request] = field(default_factory=list)
    downloads: list[Download] = field(default_factory=list)
    connections: int = 0
    tunnels: set[tuple[int, str]] = field(default_factory=set)  # Each a step and a server.
    has_ended_a_handshake: bool = False
    failures: list[str] = field(default_factory=list)  # Why a server gave the proxy no answer.

    def of(self, *programs: str) -> list[Download]:
        return [one for one in self.downloads if one.request.program in programs]

    @property
    def has_distrusted(self) -> bool:
        """Whether a program would not take the proxy's certificate.

        A recent curl finishes the handshake, and only then hangs up.
        """
        used = {(request.step, origin_of(request.url)) for request in self.requests}
        return self.has_ended_a_handshake or bool(self.tunnels - used)

    @property
    def why_unlockable(self) -> str:
        return next(filter(None, (request.why_unlockable for request in self.requests)), "")
