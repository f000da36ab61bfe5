"""An archive: files by their SHA-256, and a list of what they are. In a folder or a registry."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pinwheel import disk
from pinwheel.errors import InputError
from pinwheel.graph.stage_lock import text_hash
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.repository import MANIFEST, Manifest, Repository
from pinwheel.sources.context.tree import file_sha256

ARCHIVE_FORMAT = 1

_REGISTRY = "oci://"
_LIST = "archive.json"
_MEDIA_TYPE = f"application/vnd.pinwheel.archive.v{ARCHIVE_FORMAT}"
_FIX = "write it again with `pinwheel-archive` or `pinwheel archive`."


@dataclass
class Contents:
    """An archive's table of contents. Each entry has the `sha256` of its file."""

    bases: dict[str, dict[str, str]] = field(default_factory=dict)  # By name and platforms.
    pins: dict[str, dict[str, str]] = field(default_factory=dict)  # By the key of their record.
    packages: dict[str, dict[str, str]] = field(default_factory=dict)  # By their hash.

    def dump(self) -> str:
        return json.dumps({"format": ARCHIVE_FORMAT, **vars(self)}, indent=2, sort_keys=True) + "\n"


class Archive:
    def __init__(self, place: str, access: Access | None = None, writes: bool = False) -> None:
        self.place, self._repository = place, None
        if place.startswith(_REGISTRY):
            name = names.parse(place.removeprefix(_REGISTRY))
            self._repository = Repository(name, access, writes)

    @cached_property
    def contents(self) -> Contents:
        if (data := self._list()) is None:
            raise InputError("there is no archive.", "check its name.", self.place)
        return self._parsed(data)

    def copy(self, sha256: str, into: Path) -> None:
        """Copies out a file that the table of contents lists, and checks its hash."""
        if self._repository:
            with into.open("wb") as file:
                self._repository.download(f"sha256:{sha256}", file)
        elif self._path(sha256).is_file():
            shutil.copyfile(self._path(sha256), into)
        if not into.exists() or file_sha256(into) != sha256:
            raise InputError(f"its file {sha256} is missing or damaged.", _FIX, self.place)

    def add(self, new: Contents, files: Mapping[str, Path]) -> None:
        """The list is written last, so an archive that was cut short is still the old one."""
        old = self._parsed(data) if (data := self._list()) else Contents()
        whole = Contents(**{name: {**vars(old)[name], **vars(new)[name]} for name in vars(new)})
        if self._repository:
            self._push(self._repository, whole.dump(), files)
            return
        (Path(self.place) / "sha256").mkdir(parents=True, exist_ok=True)
        for sha256, source in files.items():
            if not (path := self._path(sha256)).is_file() or file_sha256(path) != sha256:
                shutil.copyfile(source, path)
        disk.write_atomically(Path(self.place) / _LIST, whole.dump().encode(), 0o644)

    def _push(self, repository: Repository, listed: str, files: Mapping[str, Path]) -> None:
        old = repository.manifest(repository.name.reference)
        layers = {layer["digest"]: layer for layer in (old.json["layers"] if old else ())}
        for sha256, path in files.items():
            layer = _blob("application/octet-stream", sha256, path.stat().st_size)
            with path.open("rb") as content:
                repository.put_blob(layers.setdefault(layer["digest"], layer), content)
        config = _blob(f"{_MEDIA_TYPE}+json", text_hash(listed), len(listed))
        repository.put_blob(config, listed.encode())
        ordered = [layers[digest] for digest in sorted(layers)]
        manifest = Manifest.of(MANIFEST, artifactType=_MEDIA_TYPE, config=config, layers=ordered)
        repository.put_manifest(manifest, repository.name.reference)

    def _list(self) -> bytes | None:
        if not self._repository:
            path = Path(self.place) / _LIST
            return path.read_bytes() if path.is_file() else None
        if not (manifest := self._repository.manifest(self._repository.name.reference)):
            return None
        if not str(manifest.json.get("artifactType")).startswith(_MEDIA_TYPE.rpartition(".")[0]):
            raise InputError(
                "it is something other than an archive.", "check its name.", self.place
            )
        return self._repository.read_blob(manifest.json["config"]["digest"])

    def _parsed(self, data: bytes) -> Contents:
        try:
            whole = json.loads(data)
            if whole["format"] != ARCHIVE_FORMAT:
                cause = "this Pinwheel does not know the archive's format."
                raise InputError(cause, "upgrade Pinwheel.", self.place)
            contents = Contents(whole["bases"], whole["pins"], whole["packages"])
            entries = [entry for table in vars(contents).values() for entry in table.values()]
            if all(re.fullmatch("[0-9a-f]{64}", entry["sha256"]) for entry in entries):
                return contents
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            pass
        raise InputError(f"its {_LIST} is damaged.", f"delete it, and {_FIX}", self.place)

    def _path(self, sha256: str) -> Path:
        return Path(self.place) / "sha256" / sha256


def _blob(media_type: str, sha256: str, size: int) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": f"sha256:{sha256}", "size": size}
