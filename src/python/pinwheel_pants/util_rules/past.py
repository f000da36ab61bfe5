"""The repository at another revision: its files, and what its BUILD files declared."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pants.engine.addresses import Address
from pants.engine.fs import FileContent, PathGlobs
from pants.engine.target import SourcesField, Target
from pants.source.filespec import FilespecMatcher

from pinwheel.errors import InputError
from pinwheel.sources.context.revision import PastTree
from pinwheel.toml_file import Table
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.build_files import difference
from pinwheel_pants import bridge
from pinwheel_pants.requests import BakeRequest, Declarations, ParseRequest


@dataclass(frozen=True)
class Past:
    revision: str
    tree: PastTree
    root: Path
    config_files: Sequence[str]  # From the build root.
    parsed: dict[str, tuple[Declarations | None, Declarations | None]] = field(default_factory=dict)
    bakes: dict[BakeRequest, dict[str, BakeDefinition]] = field(default_factory=dict)

    @cached_property
    def changed(self) -> list[str]:
        """The changed paths, from the build root."""
        return sorted(os.path.relpath(path, self.root.resolve()) for path in self.tree.changed)

    def matching(self, includes: Sequence[str], excludes: Sequence[str] = ()) -> list[str]:
        """The changed paths that some globs match.

        Pants takes no name that is not UTF-8, so such a one is matched by its likeness.
        """
        likenesses = {path: path.encode(errors="replace").decode() for path in self.changed}
        matched = set(FilespecMatcher(includes, excludes).matches([*likenesses.values()]))
        return [path for path, likeness in likenesses.items() if likeness in matched]


@dataclass(frozen=True)
class Redeclared:
    cause: str
    old_fields: dict[str, Any] | None


async def read(globs: Sequence[str], past: Past | None) -> dict[str, bytes]:
    """Files as they were; without a past, as they are now."""
    if past is None:
        return await bridge.read_files(PathGlobs(globs))
    excludes = [glob[1:] for glob in globs if glob.startswith("!")]
    changed = past.matching([glob for glob in globs if not glob.startswith("!")], excludes)
    paths = sorted({*(await bridge.paths(PathGlobs(globs))).files, *changed})
    return {p: past.tree.read(past.root / p, p) for p in paths if past.tree.is_file(past.root / p)}


async def changed_sources(targets: Iterable[Target], past: Past) -> list[str]:
    # A generator's globs also match what was deleted.
    owners = {
        t.address.maybe_convert_to_target_generator() if t.address.is_file_target else t.address
        for t in targets
    }
    found = []
    for owner in await bridge.targets(sorted(owners)):
        if owner.has_field(SourcesField):
            found += past.matching(*bridge.source_globs(owner[SourcesField]))
    return found


async def _parse(folder: str, files: dict[str, bytes]) -> Declarations:
    return await bridge.parse(ParseRequest(folder, tuple(FileContent(*f) for f in files.items())))


async def declarations(folder: str, past: Past) -> tuple[Declarations | None, Declarations | None]:
    """A folder's declarations then and now. Both are None where the BUILD files are the same."""
    if folder not in past.parsed:
        globs = [posixpath.join(folder, name) for name in (await bridge.build_files()).patterns]
        old, new = await read(globs, past), await read(globs, None)
        past.parsed[folder] = (None, None)
        if old != new:
            past.parsed[folder] = (await _parse(folder, old), await _parse(folder, new))
    return past.parsed[folder]


async def redeclared(address: Address, past: Past) -> Redeclared | None:
    old, new = await declarations(address.spec_path, past)
    if old is None or new is None:
        return None
    before, now = old.targets.get(address.target_name), new.targets.get(address.target_name)
    if cause := difference(before, now):
        is_same_kind = before and now and before.kind == now.kind
        return Redeclared(cause, dict(before.fields) if before and is_same_kind else None)
    return None


async def sweeping_change(past: Past) -> str:
    """A change that could alter any target, and that only the old Pants could evaluate."""
    options = await bridge.build_files()
    for path in past.matching(options.prelude_globs):
        return f"{path} changed, and it defines macros"
    for path in past.matching([f"**/{name}" for name in options.patterns]):
        old, new = await declarations(posixpath.dirname(path), past)
        if old and new and old.defaults != new.defaults:
            return f"the `__defaults__` of {path} changed"
    for path in past.matching(past.config_files):
        if _settings(await read([path], past)) != _settings(await read([path], None)):
            return f"the [pinwheel] settings in {path} changed"
    return ""


def _settings(files: dict[str, bytes]) -> list[object]:
    """The settings that reach a key. DEFAULT holds what they can interpolate."""
    found: list[object] = []
    for path, data in files.items():
        try:
            values = Table.load(data, path, 1).values
        except InputError:
            return [data]
        ours = values.get("pinwheel", {})
        found += [ours.get("build_args"), ours.get("pins")]
        if "%(" in str(found):
            found.append(values.get("DEFAULT"))
    return found if any(found) else []
