"""The crates of a recording, and the lines of their registry's index that Cargo.lock needs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pinwheel.graph.stage_lock import CargoRegistry, LockedFile
from pinwheel.packages import cargo_index
from pinwheel.packages.addresses import address_hash
from pinwheel.packages.recorded.recording import Fetched, Recording, StaysOpen


def read(found: Recording) -> None:
    asked = [one.url for one in found.traffic.requests if one.program == "cargo"]
    indexes = {url.rpartition("/")[0] for url in asked if url.endswith(f"/{cargo_index.CONFIG}")}
    if not asked:
        return
    if len(indexes) != 1:
        raise StaysOpen("its crates are not all from one sparse registry.")
    (index,), downloads = indexes, {one.sha256: one for one in found.traffic.of("cargo")}
    host = re.escape(urlsplit(index).hostname or "")
    if not (folder := re.search(rf"(?m)^{host}-(\w+)$", "".join(found.texts("*/cargo-folders")))):
        raise StaysOpen("cargo is not on the PATH when its step starts.")
    in_locks = set(re.findall(r'(?m)^checksum = "(\w+)"', "".join(found.texts("*/Cargo.lock"))))
    lines = {}
    for line in _lines(found):
        name, version, download = line["name"], line["vers"], downloads.get(line["cksum"])
        if download or line["cksum"] in in_locks:
            lines[f"{name} {version}"] = cargo_index.shortened(line)
        if download:
            file = LockedFile("cargo", f"{name}-{version}.crate", download.sha256)
            found.fetched.append(Fetched(file.of_release(name, version), index, download.file))
    for download in (one for one in downloads.values() if one.request.name == cargo_index.CONFIG):
        file = LockedFile("cargo", cargo_index.CONFIG, download.sha256)
        found.fetched.append(Fetched(file, index, download.file))
    found.cargo = CargoRegistry(address_hash(index), folder[1], lines)
    found.sources.add(index)


def _lines(found: Recording) -> Iterator[dict[str, Any]]:
    for download in found.traffic.of("cargo"):
        if download.request.path.endswith(f"/{cargo_index.path_of(download.request.name)}"):
            for text in download.file.read_bytes().splitlines():
                with suppress(ValueError):  # cargo passes over such a line too.
                    yield json.loads(text)
