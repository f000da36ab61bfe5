"""The folder that a stage's steps find at /dev/pinwheel/in: scripts, files and indexes."""

from __future__ import annotations

import json
import os
import posixpath
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pinwheel.graph.stage_lock import LockedFile, StageLock
from pinwheel.packages import cargo_index

MOUNTED_AT = "/dev/pinwheel/in"
SCRIPTS = Path(__file__).with_name("scripts")

# Below a pin by the user, and below `--target-release`.
_HELD_PRIORITY = 989

# Where each file is on this machine, by its SHA-256.
Places = Mapping[str, Path]


@dataclass(frozen=True)
class Holds:
    """What a recording's steps choose if they can, so that a lock moves no more than it must."""

    held: Sequence[LockedFile] = ()
    shunned: Sequence[LockedFile] = ()  # Those that took their place.
    places: Places = field(default_factory=dict)  # Of the held files.


@dataclass(frozen=True)
class RecordingSettings:
    date: int  # What the steps are told, as they are once the stage is locked.
    proxy: str  # Its URL, in which STEP stands for the number of a step.
    no_proxy: str
    certificate: str  # Of the proxy's authority.
    holds: Holds
    extends_secrets: bool = False  # A secret that lists authorities gets this one too.


def for_replay(folder: Path, lock: StageLock, places: Places, urls: Mapping[str, str]) -> None:
    """`urls` are the lock's `written_addresses`, by their hashes."""
    in_use = (posixpath.dirname(file.path) for file in lock.of_kind("conda"))
    channels = set(map(posixpath.dirname, (*in_use, *lock.conda_unused)))
    mirrors = {name: [f"file://{MOUNTED_AT}/conda/{name}"] for name in sorted(channels)}
    _start(
        folder,
        ("replay.sh", "replay.conf", "replay-method.sh", "apt-index.sh", "fetch-lists.sh"),
        mode="replay",
        date=lock.date,
        day=time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(lock.date)),
        reuses_lists=lock.reuses_lists,
        leaves_lists=lock.leaves_lists,
        uses_uv=lock.uses_uv,
        conda_address=urls.get(lock.conda_address),
        conda_mirrors=json.dumps(mirrors),
    )
    _write_debs(folder / "deb", lock, places)
    (folder / "pypi").mkdir()
    for file in lock.of_kind("pypi"):
        _link(places[file.sha256], folder / "pypi" / file.name)
    _write_channels(folder / "conda", lock, places)
    _write_downloads(folder / "downloads", lock, places)
    _write_modules(folder / "go", lock, places)
    if lock.cargo:
        name = f"{urlsplit(urls[lock.cargo.address]).hostname}-{lock.cargo.folder_hash}"
        _write_script(folder / "cargo/bin/cargo", "replay-cargo.sh")
        for path, data in cargo_index.cache_files(lock.cargo.index).items():
            _write(folder / "cargo/registry/index" / name / ".cache" / path, data)
        for file in lock.of_kind("cargo"):
            part = "index" if file.path == cargo_index.CONFIG else "cache"
            _link(places[file.sha256], folder / "cargo/registry" / part / name / file.name)
    _finish(folder)


def for_recording(folder: Path, lacks_lists: bool, settings: RecordingSettings) -> None:
    """The proxy itself holds Python's files and downloads."""
    holds = settings.holds
    debs, condas = ([f for f in holds.held if f.kind == kind] for kind in ("deb", "conda"))
    conda_pins = ["==".join(file.release) for file in condas]
    _start(
        folder,
        ("record.sh", "record.conf", "record-releases.sh"),
        mode="record",
        date=settings.date,
        proxy=settings.proxy,
        no_proxy=settings.no_proxy,
        lacks_lists=lacks_lists,
        conda_pins="&".join(conda_pins),
        mamba_pins=",".join(conda_pins),
    )
    _write(folder / "authority.crt", settings.certificate)
    for method in ("http", "https", "file"):
        _write_script(folder / "methods" / method, "record-method.sh")
    _write_script(folder / "cargo/bin/cargo", "record-cargo.sh")
    (folder / "record/steps").mkdir(parents=True)
    for file in debs:
        _link(holds.places[file.sha256], folder / "deb" / f"{file.sha256}.deb")
    offered = (f'APT::Sources::With:: "{MOUNTED_AT}/deb/{file.sha256}.deb";' for file in debs)
    _write(folder / "held.conf", _lines(offered))
    pins = [(file, _HELD_PRIORITY) for file in debs]
    pins += [(file, -1) for file in holds.shunned if file.kind == "deb"]
    _write(folder / "preferences", "".join(_preference(*pin) for pin in pins))
    _finish(folder)


def for_open_steps(folder: Path) -> None:
    _start(folder, ("open.sh",), mode="open")
    _finish(folder)


def _write_debs(folder: Path, lock: StageLock, places: Places) -> None:
    """Writes the locked debs as scripts/apt-index.sh reads them."""
    rows = []
    for file in lock.of_kind("deb"):
        suite, _, component = file.suite.partition(" ")
        _link(places[file.sha256], folder / f"{file.sha256}.deb")
        size = places[file.sha256].stat().st_size
        rows.append(f"{suite} {component or '-'} {file.sha256} {size}")
    _write(folder / "files", _lines(rows))
    for suite, fields in lock.suites.items():
        text = _lines(f"{name}: {value}" for name, value in fields.items())
        _write(folder / "releases" / f"{suite}.fields", text)


def _preference(file: LockedFile, priority: int) -> str:
    # A file's name lacks the epoch of its version.
    name, version = file.release
    pattern = "".join(c if c.isalnum() else f"[{c}]" for c in re.split(":|%3a", version)[-1])
    return f"Package: {name}\nPin: version /^([0-9]+:)?{pattern}$/\nPin-Priority: {priority}\n\n"


def _write_downloads(folder: Path, lock: StageLock, places: Places) -> None:
    """Writes the downloads as scripts/replay-download.sh reads them."""
    for program in lock.downloaders:
        _write_script(folder / "bin" / program, "replay-download.sh")
    for file in lock.of_kind("url"):
        url_id, _, path = file.path.partition("/")
        name = posixpath.basename(path) or "index.html"
        _link(places[file.sha256], folder / url_id / name)
        _link(places[file.sha256], folder / url_id / "index.html")
        _write(folder / f"{url_id}.name", name)


def _write_modules(folder: Path, lock: StageLock, places: Places) -> None:
    """Writes a module proxy. Its lists leave out a release of which only the go.mod was read."""
    listed: dict[str, set[str]] = defaultdict(set)
    for file in lock.of_kind("go"):
        _link(places[file.sha256], folder / file.path)
        if not file.name.endswith(".mod"):
            listed[file.release[0]].add(file.release[1])
    for module, versions in listed.items():
        _write(folder / module / "@v/list", _lines(versions))


def _write_channels(folder: Path, lock: StageLock, places: Places) -> None:
    """A solver asks each channel for its own platform and for noarch."""
    found: dict[Path, dict[str, Any]] = defaultdict(lambda: {"packages": {}, "packages.conda": {}})
    for file in lock.of_kind("conda"):
        _link(places[file.sha256], folder / file.path)
        section = "packages.conda" if file.name.endswith(".conda") else "packages"
        found[Path(file.path).parent][section][file.name] = {**file.entry, "sha256": file.sha256}
    asked = [*found, *map(Path, lock.conda_unused)]
    platforms = {"noarch", *(path.name for path in asked)}
    for path in [path.parent / platform for path in asked for platform in platforms]:
        index = {"info": {"subdir": path.name}, **found[path]}
        _write(folder / path / "repodata.json", json.dumps(index, sort_keys=True))


def _start(folder: Path, scripts: Iterable[str], **settings: object) -> None:
    for name in ("step.sh", *scripts):
        _write_script(folder / name, name)
    given = (f"pinwheel_{name}={shlex.quote(str(value or ''))}" for name, value in settings.items())
    _write(folder / "settings.sh", _lines(given))


def _finish(folder: Path) -> None:
    """Whatever the umask, a step's USER must be able to read it."""
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o755)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in sorted(lines))


def _write_script(path: Path, name: str) -> None:
    _write(path, (SCRIPTS / name).read_bytes())


def _write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o755)


def _link(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        os.link(source, path)
