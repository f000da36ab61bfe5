"""The far end of a fetch: which URLs are allowed, and talking to one with time-outs and retries."""

from __future__ import annotations

import math
import os
import posixpath
import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.command import Remotes, complaint, environment, is_path
from pinwheel.sources.pins.logins import with_encoded_login
from pinwheel.text import shorten

_UNSAFE = re.compile(r"^-|^(ext|fd)::|[\0\r\n]", re.IGNORECASE)
_TRANSIENT = re.compile(
    rb"timed out|too slow|could not resolve|(failed to|couldn't|unable to) connect|empty reply"
    rb"|connection (reset|refused|closed)|returned error: (5\d\d|408|429)|early EOF|RPC failed"
    rb"|hung up|unexpected disconnect|(recv|send) failure|transfer closed|TLS connection",
    re.IGNORECASE,
)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
    "fetch.unpackLimit=1",  # A pack arrives whole or not at all, and reports its progress.
    "protocol.ext.allow=never",
    "http.lowSpeedLimit=1",
)


@dataclass(frozen=True)
class Origin:
    pin: Pin
    remotes: Remotes
    url: str  # Before mirrors, so that they share a cache and move no relative submodule.
    path: str = ""  # Of a submodule, in the pin's tree.
    is_trusted: bool = True  # The user wrote the URL, or a repository on this machine did.

    def __post_init__(self) -> None:
        if not self.url or _UNSAFE.search(self.url):
            cause = f"{self} is not a URL that is safe to give to git."
            raise InputError(cause, "use an https, ssh or file URL, or a path.", *self.place)
        if self.is_local and not self.is_trusted:
            cause = f"{self} is on this machine, which is not allowed in a remote repository."
            raise BuildError(cause, "set submodules = false.", *self.place)

    def __str__(self) -> str:
        url = shorten(self.url, 200)
        return f"submodule {shorten(self.path, 200)} at {url}" if self.path else url

    @classmethod
    def of(cls, pin: Pin, remotes: Remotes) -> Origin:
        if pin.kind != "git":
            cause = f"the pin {pin.name} is not a git repository, so it has no commits."
            raise InputError(cause, "to move it, edit it and its sha256.", pin.file)
        url = pin.location
        if is_path(url) and not url.startswith("-"):
            url = os.path.abspath((remotes.workspace / pin.file).parent / url)
        return cls(pin, remotes, with_encoded_login(url, pin.file))

    @property
    def mirrored_url(self) -> str:
        """The URL that git is given."""
        mirrored = self.remotes.mirrored(self.url)
        return self.url if mirrored == self.url else with_encoded_login(mirrored, self.pin.file)

    @property
    def is_local(self) -> bool:
        return is_path(self.url) or self.url.lower().startswith("file:")

    @property
    def place(self) -> tuple[str, int]:
        return self.pin.file, self.pin.lines.get("repo", 0)

    def submodule(self, path: str, url: str) -> Origin:
        if url.startswith(("./", "../")):
            host = re.match(r"\w+://[^/]*|[^/]*:|", self.url)
            assert host
            url = host[0] + posixpath.normpath(posixpath.join(self.url[host.end() :] or "/", url))
        return Origin(self.pin, self.remotes, url, posixpath.join(self.path, path), self.is_local)

    def ask(
        self, git_dir: Path, lock: IO[bytes], command: list[str], *wanted: str
    ) -> subprocess.CompletedProcess[bytes]:
        url, timeout = self.mirrored_url, self.remotes.timeout
        settings = (*_SETTINGS, f"http.lowSpeedTime={math.ceil(timeout)}")
        options = [word for setting in settings for word in ("-c", setting)]
        argv = ["git", "--git-dir", str(git_dir), *options, *command, "--", url, *wanted]
        env = environment(GIT_PROTOCOL_FROM_USER=str(int(self.is_trusted or url != self.url)))
        for _ in self.remotes.tries():
            result = _watched(argv, env, lock, timeout)
            if not is_transient(result):
                break
        return result

    def failure(self, result: subprocess.CompletedProcess[bytes]) -> BuildError:
        url = self.mirrored_url
        mirror = f" from its mirror {shorten(url, 200)}" if url != self.url else ""
        fix = "check the URL, the network and your git credentials."
        return BuildError(f"cannot fetch {self}{mirror}: {complaint(result)}.", fix, *self.place)


def is_transient(result: subprocess.CompletedProcess[bytes]) -> bool:
    refused = b"not our ref" in result.stderr
    return bool(result.returncode and _TRANSIENT.search(result.stderr) and not refused)


def _watched(
    argv: list[str], env: dict[str, str], lock: IO[bytes], timeout: float
) -> subprocess.CompletedProcess[bytes]:
    """Ends a git that reports no progress, however long one that does may take."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            # As its input, the lock stays held by a git that outlives us, but by no daemon of its.
            process = subprocess.Popen(argv, stdin=lock, stdout=out, stderr=err, env=env)
        except FileNotFoundError:
            raise InputError("git is not on PATH.", "install git.") from None
        try:
            seen = -1
            while process.returncode is None and seen < (seen := os.fstat(err.fileno()).st_size):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout)
            stalled = process.returncode is None
        finally:
            process.terminate()
            process.wait()
        out.seek(0)
        err.seek(0)
        said = f"timed out after {timeout:g} s without progress".encode() if stalled else err.read()
        return subprocess.CompletedProcess(argv, process.returncode, out.read(), said)
