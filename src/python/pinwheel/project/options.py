"""How the command builds. In a repository that has Pants, the defaults are those of pants.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pinwheel import disk
from pinwheel.context.view import DISK, View
from pinwheel.errors import InputError
from pinwheel.oci.access import PATIENCE_SECONDS
from pinwheel.toml_file import Table

PANTS_FILE = "pants.toml"
GPU_DEVICES = ("/dev/kfd", "/dev/dri")
_PLACEHOLDER = re.compile(r"%\(([\w.]+)\)s")
COMPILER_CACHE_SIZE = "5GB"
COMPRESSIONS = ("zstd", "gzip")  # The first is the default.
DEFAULT_PINS = ("3rdparty/*/pin.toml",)


@dataclass(frozen=True)
class Options:
    """Each has the meaning of the option of that name in `[pinwheel]`."""

    flavors: str = "all"
    arch: str = "all"
    build_args: Sequence[str] = ()
    public_args: Sequence[str] = ()
    pins: Sequence[str] = DEFAULT_PINS
    refresh: Sequence[str] = ()
    no_cache: bool = False
    cache_dir: Path = field(default_factory=disk.default_cache)
    engine: str = "auto"
    shared_store: str = ""
    shared_store_write: bool = False
    builders: Mapping[str, int] = field(default_factory=dict)
    mirrors: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    ssh: Sequence[str] = ()
    indexes: Sequence[str] = ()  # Of Python packages. Empty means the one that pip uses.
    lint_warn: Sequence[str] = ()  # As `[pinwheel-lint].warn`.
    registries: Sequence[str] = ()
    registry_patience: float = PATIENCE_SECONDS
    allow: Sequence[str] = ()
    builder: str = ""  # One buildx builder in place of `builders`.
    jobs: int = 0  # How many run at once. 0 means one for each core.
    offline: bool = False
    archive: str = ""
    package_sources: Sequence[str] = ()
    update: Sequence[str] = ()
    is_release: bool = False  # As in `pants publish`.
    compiler_cache_size: str = COMPILER_CACHE_SIZE
    compression: str = COMPRESSIONS[0]
    shell_on_failure: bool = False


def archive_place(given: str, folder: Path) -> str:
    """`folder` is where a relative path starts."""
    is_no_path = not given or given.startswith("oci://")
    return given if is_no_path else str(folder.absolute() / os.path.expanduser(given))


def read_options(root: Path, view: View = DISK) -> Options:
    path = root / PANTS_FILE
    if not view.is_file(path):
        return Options()
    file = Table.load(view.read(path, PANTS_FILE), PANTS_FILE, 1)
    known = {"buildroot": str(root), "homedir": str(Path.home()), **file.table("DEFAULT").values}
    known.update((f"env.{name}", value) for name, value in os.environ.items())
    ours = file.table("pinwheel")

    def text(name: str, default: str) -> str:
        return _filled(ours.text(name, default), known)

    def texts(table: Table, name: str, default: Sequence[str] = ()) -> tuple[str, ...]:
        if not isinstance(table.values.get(name), dict):
            listed = table.texts(name) if name in table.values else default
        else:  # As in `pins.add = [...]`.
            edit = table.table(name)
            listed = [
                one for one in (*default, *edit.texts("add")) if one not in edit.texts("remove")
            ]
        # A launcher script may set what a secret names. Without it, that secret is not given.
        usable = (one for one in listed if name != "secrets" or _has_values(one, known))
        return tuple(_filled(one, known) for one in usable)

    cache, mirrors = os.path.expanduser(text("cache_dir", "")), ours.table("mirrors")
    return Options(
        flavors=text("flavors", "all"),
        arch=text("arch", "all"),
        build_args=texts(ours, "build_args"),
        public_args=texts(ours, "public_args"),
        pins=texts(ours, "pins", DEFAULT_PINS),
        cache_dir=root / cache if cache else disk.default_cache(),
        engine=text("engine", "auto"),
        shared_store=text("shared_store", ""),
        shared_store_write=ours.flag("shared_store_write", False),
        builders=ours.table("builders").values,
        mirrors={start: _filled(mirrors.text(start), known) for start in mirrors.values},
        secrets=texts(ours, "secrets"),
        ssh=texts(ours, "ssh"),
        indexes=texts(file.table("python-repos"), "indexes"),
        lint_warn=texts(file.table("pinwheel-lint"), "warn"),
        registries=texts(ours, "registries"),
        registry_patience=ours.values.get("registry_patience", PATIENCE_SECONDS),
        allow=texts(ours, "allow"),
        offline=ours.flag("offline", False),
        archive=text("archive", ""),
        package_sources=texts(ours, "package_sources"),
        compiler_cache_size=text("compiler_cache_size", COMPILER_CACHE_SIZE),
        compression=text("compression", COMPRESSIONS[0]),
    )


def _has_values(text: str, known: Mapping[str, Any]) -> bool:
    return all(name in known for name in _PLACEHOLDER.findall(text))


def _filled(text: str, known: Mapping[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in known:
            raise InputError(f"{match[0]} has no value.", "set it, or give --plain.", PANTS_FILE)
        others = {name: item for name, item in known.items() if name != match[1]}
        found = str(known[match[1]])
        return found if match[1].startswith("env.") else _filled(found, others)

    return _PLACEHOLDER.sub(value, text)
