"""The sources that this machine's own tools use. Pinwheel knows the host of no registry."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.packages.addresses import urls_in
from pinwheel.sources.git.command import Remotes
from pinwheel.text import redact, shorten

_SOURCE = re.compile(r"(deb|pypi|conda|cargo|go|snapshot)=((?:https?://|file://|/).+)")
# Prints the URLs of registries that the cargo on the PATH has built in.
CARGO_REGISTRIES = (
    """grep -aoE 'sparse[+]https://[a-z0-9.-]+/' "$(rustup which cargo || command -v cargo)\""""
)
_DEBIAN_TEMPLATE = Path("/usr/share/python-apt/templates/Debian.info")
_RATTLER = Pin(
    *("py-rattler", "", "python", "py-rattler", "0.30.0"),
    checksum="01f325df4a174af9f7ebdc286f2c8dcda71f9719d2c3a96c8d6768aa76714a6d",
    context="",
    wheel="cp312-cp312-manylinux_2_39_x86_64",
)


def checked_sources(given: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Reads the option `package_sources`."""
    found = []
    for text in given:
        if not (parts := _SOURCE.fullmatch(text)):
            cause = f"{shorten(redact(text), 200)} is no source of packages."
            fix = "write deb=URL, pypi=URL, conda=URL, cargo=URL, go=URL or snapshot=URL."
            raise InputError(cause, fix, "[pinwheel].package_sources")
        found.append((parts[1], parts[2]))
    return tuple(found)


def index_of_pip() -> tuple[str, ...]:
    """pip's help names the index that its settings give. Empty on a machine without pip."""
    if given := os.environ.get("PIP_INDEX_URL") or os.environ.get("UV_DEFAULT_INDEX"):
        return (given,)
    for python in filter(None, (sys.executable, shutil.which("python3"))):
        argv, env = [python, "-m", "pip", "download", "--help"], {**os.environ, "COLUMNS": "999"}
        said = subprocess.run(argv, env=env, capture_output=True, text=True).stdout
        if found := re.search(r"--index-url .*\(default:? (\S+?)\)", said):
            return (found[1],)
    return ()


def apt_sources() -> list[str]:
    listed = re.findall(r"(?m)^'(https?://\S+)/dists/", _said("apt-get", "update", "--print-uris"))
    # A Debian host has chosen its mirror. Ubuntu's has none of Debian's files.
    is_debians = any(url.endswith("/debian") for url in listed)
    every = [
        os.environ.get("PINWHEEL_DEBIAN_MIRROR"),
        *listed,
        "" if is_debians else debians_own_mirror(),
    ]
    return list(dict.fromkeys(filter(None, every)))


def debians_own_mirror() -> str:
    """What python-apt, which Ubuntu has, offers as Debian's mirror. Empty on a host without it."""
    with suppress(OSError):
        if found := re.search(r"(?m)^BaseURI: https?://(\S+?)/?$", _DEBIAN_TEMPLATE.read_text()):
            return f"http://{found[1]}"  # A minimal Debian has no certificates.
    return ""


def snapshot_archives(settings: str | None = None) -> list[str]:
    """The snapshot archives in `apt-config dump`, by default the host's.

    apt has them built in since version 2.7.
    """
    settings = _said("apt-config", "dump") if settings is None else settings
    found = re.findall(r'(?m)^Acquire::Snapshots::URI::\S+ "(http[^"]+@SNAPSHOTID@/?)"', settings)
    return list(dict.fromkeys(found))


def conda_alias(remotes: Remotes, indexes: Sequence[str], scratch: Path) -> list[str]:
    """Where conda's own library looks for a channel that is given by its name."""
    if not indexes:
        return []
    # Slow to import, and every command reads this file.
    import zipfile

    from pinwheel.sources.pins.package_index import Releases

    Releases(_RATTLER, remotes, indexes, scratch).download_locked(scratch / "rattler.whl")
    with zipfile.ZipFile(scratch / "rattler.whl") as wheel:
        source = wheel.read("rattler/channel/channel_config.py").decode()
    return re.findall(r'channel_alias: str = "([^"]+)"', source)


def cargo_registries() -> str:
    return _said("sh", "-c", CARGO_REGISTRIES)


def go_proxies() -> list[str]:
    return urls_in([os.environ.get("GOPROXY") or _said("go", "env", "GOPROXY")], {})


def _said(*argv: str) -> str:
    if not shutil.which(argv[0]):
        return ""
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
