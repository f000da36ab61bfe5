"""The conda packages of a recording."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import unquote

from pinwheel.graph.stage_lock import LockedFile
from pinwheel.packages import releases
from pinwheel.packages.addresses import plain_address
from pinwheel.packages.recorded.recording import Fetched, Recording
from pinwheel.packages.traffic import Download

_FILE = re.compile(r"(https?://.+?)/((?:[^/]+/label/)?[^/]+/[^/]+)/([^/?]+)(?:\?.*)?")
# A solver reads these of a package. The rest of its record describes one installation.
_FIELDS = (
    *("name", "version", "build", "build_number", "subdir", "depends", "constrains", "noarch"),
    *("features", "track_features", "timestamp", "license", "license_family", "md5", "size"),
    "python_site_packages_path",
)
_BY_URL = "conda goes round the local channel, as for `defaults` or one that is named by its URL."


def read(found: Recording) -> None:
    """A channel can correct what a package says of itself, and an installed record has that."""
    records = [json.loads(text) for text in found.texts("*/conda.*")]
    installed = {record.get("fn"): record for record in records}
    for download in found.traffic.of("conda"):
        request = download.request
        found.doubts[request.step] = _BY_URL
        if not (parts := _FILE.fullmatch(request.url)):
            continue
        server, folder = parts[1], unquote(parts[2])
        if request.name.endswith((".conda", ".tar.bz2")):
            file = _locked(download, f"{folder}/{request.name}", installed.get(request.name))
            found.fetched.append(Fetched(file, server, download.file))
        elif "repodata" in request.name:
            found.conda_folders.setdefault(plain_address(server), set()).add(folder)


def _locked(download: Download, path: str, record: dict[str, Any] | None) -> LockedFile:
    """A package that its step has removed again has no record."""
    if record is None:
        record = {
            **releases.index_of_conda_file(download.file),
            "size": download.file.stat().st_size,
        }
    entry = {name: record[name] for name in _FIELDS if record.get(name) is not None}
    file = LockedFile("conda", path, download.sha256, entry=entry)
    return file.of_release(entry["name"], entry["version"]) if "name" in entry else file
