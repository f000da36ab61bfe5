"""The folder that a stage's steps find at /dev/pinwheel/in: scripts, files and indexes."""

from __future__ import annotations

import json
import os
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pinwheel.graph.stage_lock import LockedFile, StageLock

MOUNTED_AT = "/dev/pinwheel/in"
SCRIPTS = Path(__file__).with_name("scripts")

# Below a pin by the user, and below `--target-release`.
_HELD_PRIORITY = 989

# Where each file is on this machine, by its SHA-256.
Places = Mapping[str, Path]


def for_replay(folder: Path, lock: StageLock, places: Places, conda_address: str) -> None:
    _start(
        folder,
        ("replay.sh", "replay.conf", "replay-method.sh", "apt-index.sh"),
        mode="replay",
        date=lock.date,
        day=time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(lock.date)),
        reuses_lists=lock.reuses_lists,
        uses_uv=lock.uses_uv,
        conda_address=conda_address,
    )
    _write_debs(folder / "deb", lock, places)
    _link_python_files(folder, lock.of_kind("pypi"), places)
    _write_channels(folder / "conda", lock.of_kind("conda"), places)
    _finish(folder)


def for_recording(
    folder: Path,
    lacks_lists: bool,
    held: Sequence[LockedFile] = (),
    shunned: Sequence[LockedFile] = (),
    places: Places | None = None,
) -> None:
    """The steps choose the `held` files if they can. `shunned` are those that took their place."""
    places = places or {}
    debs, wheels, condas = ([f for f in held if f.kind == k] for k in ("deb", "pypi", "conda"))
    _start(
        folder,
        ("record.sh", "record.conf", "record-releases.sh"),
        mode="record",
        lacks_lists=lacks_lists,
        conda_pins="&".join("==".join(file.release) for file in condas),
    )
    for method in ("http", "https", "file"):
        _write(folder / "methods" / method, (SCRIPTS / "record-method.sh").read_text())
    (folder / "record/steps").mkdir(parents=True)
    _link_python_files(folder, wheels, places)
    _write(folder / "constraints.txt", _lines({"==".join(file.release) for file in wheels}))
    for file in debs:
        _link(places[file.sha256], folder / "deb" / f"{file.sha256}.deb")
    offered = (f'APT::Sources::With:: "{MOUNTED_AT}/deb/{file.sha256}.deb";' for file in debs)
    _write(folder / "held.conf", _lines(offered))
    pins = [(file, _HELD_PRIORITY) for file in debs]
    pins += [(file, -1) for file in shunned if file.kind == "deb"]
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
    _write(folder / "suites", _lines({row.partition(" ")[0] for row in rows}))
    for suite, fields in lock.suites.items():
        text = _lines(f"{name}: {value}" for name, value in fields.items())
        _write(folder / "releases" / f"{suite}.fields", text)


def _preference(file: LockedFile, priority: int) -> str:
    # A file's name lacks the epoch of its version.
    name, version = file.release
    pattern = "".join(c if c.isalnum() else f"[{c}]" for c in version.rpartition("%3a")[2])
    return f"Package: {name}\nPin: version /^([0-9]+:)?{pattern}$/\nPin-Priority: {priority}\n\n"


def _link_python_files(folder: Path, files: Sequence[LockedFile], places: Places) -> None:
    (folder / "pypi").mkdir()
    for file in files:
        _link(places[file.sha256], folder / "pypi" / file.name)


def _write_channels(folder: Path, files: Sequence[LockedFile], places: Places) -> None:
    """A solver asks each channel for its own platform and for noarch."""
    found: dict[Path, dict[str, Any]] = defaultdict(lambda: {"packages": {}, "packages.conda": {}})
    for file in files:
        _link(places[file.sha256], folder / file.path)
        section = "packages.conda" if file.name.endswith(".conda") else "packages"
        found[Path(file.path).parent][section][file.name] = {**file.entry, "sha256": file.sha256}
    platforms = {"noarch", *(path.name for path in found)}
    for path in [path.parent / platform for path in found for platform in platforms]:
        index = {"info": {"subdir": path.name}, **found[path]}
        _write(folder / path / "repodata.json", json.dumps(index, sort_keys=True))


def _start(folder: Path, scripts: Iterable[str], **settings: object) -> None:
    for name in ("step.sh", *scripts):
        _write(folder / name, (SCRIPTS / name).read_text())
    given = (f"pinwheel_{name}={shlex.quote(str(value or ''))}" for name, value in settings.items())
    _write(folder / "settings.sh", _lines(given))


def _finish(folder: Path) -> None:
    """Whatever the umask, a step's USER must be able to read it."""
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o755)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in sorted(lines))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)


def _link(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        os.link(source, path)
