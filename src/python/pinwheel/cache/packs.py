"""A compiler cache in the shared store: one manifest, with a tar of new entries for each build."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pinwheel.cache.records import Kind
from pinwheel.cache.shared import SharedStore
from pinwheel.sources.context.tree import file_sha256

KIND: Kind = "compiler_cache"
PACKS = ".pinwheel/packs"  # See `engine.mount_files`.

_MOST_PACKS = 100  # Some registries refuse a manifest with many more layers.
_TIME = 315532800  # Older than any use, so that a tool's first use of an entry shows.


@dataclass(frozen=True)
class Pack:
    name: str
    digest: str
    size: int
    files: Mapping[str, int]  # Their sizes.

    @property
    def blob(self) -> dict[str, object]:
        return {"mediaType": "application/x-tar", "digest": self.digest, "size": self.size}


def read(shared: SharedStore, key: str) -> list[Pack]:
    """The oldest first. None of a list that is damaged."""
    value = shared.get(KIND, key)
    data = shared.repository.read_blob(f"sha256:{value['sha256']}") if value else None
    with suppress(TypeError, ValueError):
        packs = [Pack(**fields) for fields in json.loads(data or b"[]")]
        return [pack for pack in packs if re.fullmatch("[0-9a-f]{32}", pack.name)]
    return []


def write(shared: SharedStore, key: str, packs: Sequence[Pack], scratch: Path) -> None:
    data = json.dumps([asdict(pack) for pack in packs]).encode()
    (file := scratch / "packs.json").write_bytes(data)
    value = {"sha256": hashlib.sha256(data).hexdigest()}
    shared.put(KIND, key, value, file, [pack.blob for pack in packs])


def newest(packs: Sequence[Pack], most_bytes: int) -> list[Pack]:
    """The newest packs that fit.

    An entry of a dropped pack is saved again when a writer next uses it.
    """
    kept = list(packs[-_MOST_PACKS:])
    while sum(pack.size for pack in kept) > most_bytes:
        del kept[0]
    return kept


def make(name: str, files: tarfile.TarFile, destination: Path) -> Pack:
    """Anybody may write what it unpacks to, since the step can run as any user."""
    sizes, folders = {}, {""}
    with tarfile.open(destination, "w") as pack:

        def add_folder(path: str) -> None:
            if path not in folders:
                folders.add(path)
                add_folder(posixpath.dirname(path))
                pack.addfile(_member(path, tarfile.DIRTYPE, 0o777))

        for member in filter(tarfile.TarInfo.isreg, files):
            add_folder(posixpath.dirname(member.name))
            own = _member(member.name, tarfile.REGTYPE, 0o666 | member.mode & 0o111)
            own.size = sizes[member.name] = member.size
            pack.addfile(own, files.extractfile(member))
        # This comes last, so a pack that was cut short is unpacked again.
        pack.addfile(_member(f"{PACKS}/{name}", tarfile.REGTYPE, 0o644))
    return Pack(name, f"sha256:{file_sha256(destination)}", destination.stat().st_size, sizes)


def _member(name: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.mtime = kind, mode, _TIME
    return member
