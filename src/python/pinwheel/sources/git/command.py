"""Running git, and where repositories come from."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from pinwheel.errors import InputError
from pinwheel.text import shorten

# For all but the network, where the user's credentials and proxies are needed.
UNCONFIGURED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "core.attributesFile",
    "GIT_CONFIG_VALUE_0": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
}
# A hook or a CI job may have pointed these at the user's own repository.
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|GRAFT_FILE|ATTR_SOURCE"
    "|QUARANTINE_PATH|.*OBJECT_DIRECTOR.*)"
)


@dataclass(frozen=True)
class Remotes:
    """How sources are reached. None of this is in a key."""

    workspace: Path
    cache: Path  # Holds one bare repository for each URL.
    mirrors: Mapping[str, str] = field(default_factory=dict)  # URL prefix to its replacement.
    attempts: int = 3
    timeout: float = 60  # Seconds without progress that end an attempt.
    pause: float = 1  # Seconds before the second attempt; it doubles.

    def mirrored(self, url: str) -> str:
        prefix = max(
            (start for start in self.mirrors if url.startswith(start)), key=len, default=""
        )
        if not prefix:
            return url
        rest = url[len(prefix) :]
        if ".." in unquote(rest).split("/"):
            raise InputError(f"{shorten(url, 200)} leaves its mirror.", "write it without `..`.")
        found = self.mirrors[prefix] + rest
        return str(self.workspace.absolute() / found) if is_path(found) else found

    def tries(self) -> Iterator[None]:
        yield
        for done in range(self.attempts - 1):
            time.sleep(self.pause * 2**done)
            yield


def is_path(url: str) -> bool:
    return ":" not in url.split("/")[0]


def run_git(
    *args: str | Path, stdin: bytes = b"", **env: str
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", *map(str, args)], input=stdin, capture_output=True, env=environment(**env)
        )
    except FileNotFoundError:
        raise InputError("git is not on PATH.", "install git.") from None


def complaint(result: subprocess.CompletedProcess[bytes]) -> str:
    lines = result.stderr.decode(errors="replace").strip().splitlines()
    fatal = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines or [""]
    return shorten(re.sub("^(fatal|error): ", "", fatal[0]), 300).rstrip(".")


def environment(**extra: str) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}
    return {
        **kept,
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "LC_ALL": "C",
        **extra,
    }
