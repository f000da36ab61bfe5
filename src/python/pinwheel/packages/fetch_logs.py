"""What a stage fetched, from the logs that scripts/record.sh has its package managers write."""

from __future__ import annotations

import fnmatch
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from pinwheel.graph.stage_lock import FLAT, LockedFile, plain_name
from pinwheel.packages.step_folder import MOUNTED_AT

_PYTHON_FILE = r"[^/\s?#]+\.(?:whl|tar\.\w+|tgz|zip)"
_PIP_DOWNLOAD = re.compile(r"(?m)^\S+ +(?:Downloading|Using cached) (\S+)")
_PIP_PAGE = re.compile(r"Fetched page (https?://\S+) as ")
_UV_REQUEST = re.compile(r"Sending fresh GET request for: (https?://\S+)")
_HELD_PYTHON_FILE = re.compile(
    rf"Processing \S*{MOUNTED_AT[1:]}/pypi/({_PYTHON_FILE})|Selecting: .* \(({_PYTHON_FILE})\)"
)
_HELD_DEB = re.compile(rf"file:{MOUNTED_AT}/deb/(\w+)\.deb")
# A solver reads these of a package. The rest of its record describes one installation.
_CONDA_FIELDS = (
    *("name", "version", "build", "build_number", "subdir", "depends", "constrains", "noarch"),
    *("features", "track_features", "timestamp", "license", "license_family", "md5", "size"),
    "python_site_packages_path",
)


@dataclass
class Recording:
    # Each with the URLs of the sources that may have given it. A Python file has no hash yet.
    files: dict[LockedFile, list[str]] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)  # The names or hashes of held files that it took.
    suites: dict[str, dict[str, str]] = field(default_factory=dict)
    reuses_lists: bool = False
    leaves_lists: bool = False
    uses_uv: bool = False


def read(logs: Mapping[str, bytes]) -> Recording:
    """Reads fetch logs, given by their paths. Each step has a folder."""

    def texts(pattern: str) -> list[str]:
        return [logs[path].decode(errors="replace") for path in fnmatch.filter(logs, pattern)]

    found = Recording(leaves_lists="leaves-lists" in logs)
    for log in texts("*/apt"):
        _read_apt(found, log, "".join(texts("*/releases")))
    _read_python(found, "\n".join([*texts("*/pip"), *texts("*/stderr")]))
    for record in texts("*/conda.*"):
        _read_conda(found, json.loads(record))
    return found


def _apt_requests(log: str) -> Iterator[dict[str, str]]:
    for message in log.split("\n\n"):
        if message.startswith("600 URI Acquire"):
            yield dict(re.findall(r"(?m)^([\w-]+): (.*)$", message))


def _read_apt(found: Recording, log: str, releases: str) -> None:
    has_updated = False
    for request in _apt_requests(log):
        uri, source = unquote(request["URI"]), unquote(request.get("Target-Repo-URI", ""))
        if held := _HELD_DEB.match(uri):
            found.held.add(held[1])
        elif not uri.startswith(("http:", "https:")):
            continue
        elif uri.endswith("/InRelease"):
            has_updated = True
        # After a redirect, apt asks once more with the new URI.
        elif request.get("Target-Type") == "deb" and (path := _below(uri, source)):
            suite, component = request["Target-Release"], request.get("Target-Component", "")
            place = f"{suite} {component}" if component else FLAT
            file = LockedFile("deb", path, request.get("Expected-SHA256", ""), place)
            found.files[file] = [source]
            found.reuses_lists |= not has_updated
            if fields := _release_fields(releases, source, suite, bool(component)):
                found.suites.setdefault(suite if component else FLAT, fields)


def _below(uri: str, source: str) -> str:
    uri, source = (re.sub(r"^\w+://([^/]*@)?", "", one) for one in (uri, source))
    return posixpath.normpath(uri[len(source) :]) if source and uri.startswith(source) else ""


def _release_fields(releases: str, source: str, suite: str, has_dists: bool) -> dict[str, str]:
    """apt names its copy of a Release file after the URL."""
    folder = re.sub(r"^\w+://([^/]*@)?", "", source) + (f"dists/{suite}" if has_dists else suite)
    rows = re.findall(r"(?m)^/var/lib/apt/lists/(\S+)_(?:In)?Release:(\w+): *(.*)$", releases)
    wanted = folder.rstrip("/").replace("/", "_")
    return {name: value for file, name, value in rows if unquote(file) == wanted}


def _read_python(found: Recording, log: str) -> None:
    found.held.update(one or other for one, other in _HELD_PYTHON_FILE.findall(log))
    by_uv = _UV_REQUEST.findall(log)
    found.uses_uv = bool(by_uv) or "Selecting: " in log
    indexes: dict[str, list[str]] = {}
    for page in dict.fromkeys([*_PIP_PAGE.findall(log), *by_uv]):
        index, _, project = page.rstrip("/").rpartition("/")
        indexes.setdefault(plain_name(project), []).append(f"{index}/")
    for url in [*_PIP_DOWNLOAD.findall(log), *by_uv]:
        name = unquote(re.split("[?#]", url)[0].rpartition("/")[2])
        # A file from no index was asked for by its URL, which cannot be answered offline.
        if re.fullmatch(_PYTHON_FILE, name) and "-" in name:
            file = LockedFile("pypi", name, "")
            if file.release[0] in indexes:
                found.files[file] = indexes[file.release[0]]


def _read_conda(found: Recording, record: dict[str, object]) -> None:
    parts = re.fullmatch(
        r"(https?://.+?/)((?:[^/]+/label/)?[^/]+/[^/]+/[^/]+)", str(record.get("url"))
    )
    if parts:
        entry = {name: record[name] for name in _CONDA_FIELDS if record.get(name) is not None}
        file = LockedFile("conda", unquote(parts[2]), str(record.get("sha256") or ""), entry=entry)
        found.files[file] = [parts[1]]
