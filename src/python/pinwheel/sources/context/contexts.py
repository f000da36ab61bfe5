"""The contexts of one build, and the private copy of them that is keyed and built."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pinwheel.dockerfile.patterns import PatternError
from pinwheel.dockerfile.stage import FileRead
from pinwheel.errors import InputError
from pinwheel.sources.context.folder import MOST_LISTINGS
from pinwheel.sources.context.folder import Folder as Folder
from pinwheel.sources.context.kept_copy import MAIN, KeptCopy, Part
from pinwheel.sources.context.view import DISK, View

_AWAITED = f"{os.devnull}/"  # No folder can lie below it, so none is read by mistake.


def awaited(name: str) -> str:
    """Stands for the folder of a named context that another tool has yet to make."""
    return _AWAITED + name


def is_awaited(folder: str | None) -> bool:
    return folder is not None and folder.startswith(_AWAITED)


class Contexts:
    """The main context and the named ones. Calling it serves `graph.keys.Files`."""

    def __init__(self, main: Folder, base: Path, dockerfile: str = "", view: View = DISK) -> None:
        self._folders: dict[str | None, Folder] = {None: main}
        self._base, self._dockerfile, self._view = base, dockerfile, view
        self._reads: dict[FileRead, dict[str, str]] = {}
        self._hashes: Path | None = None

    @classmethod
    def of(
        cls,
        base: Path,
        dockerfile: str,
        context: str,
        view: View = DISK,
        hashes: Path | None = None,
    ) -> Contexts:
        """Paths are relative to `base`. The Dockerfile's own ignore file comes first."""
        own = base / f"{dockerfile}.dockerignore"
        root = _existing(base / context, view)
        main = Folder(root, own if view.is_file(own) else root / ".dockerignore", view, hashes)
        found = cls(main, base, dockerfile, view)
        found._hashes = hashes
        return found

    def folder(self, name: str | None) -> Folder:
        if name not in self._folders:
            root = _existing(self._base / (name or ""), self._view)
            self._folders[name] = Folder(root, root / ".dockerignore", self._view, self._hashes)
        return self._folders[name]

    def __call__(self, read: FileRead) -> Mapping[str, str]:
        if read not in self._reads:
            try:
                self._reads[read] = self.folder(read.folder).entries(read)
            except PatternError as error:
                fix = "correct the pattern."
                raise InputError(f"{error}.", fix, self._dockerfile, read.line) from None
        return self._reads[read]

    def copied_to(
        self,
        copy: KeptCopy,
        reads: Sequence[FileRead],
        folders: Sequence[str],
        not_before: int,
        others: Mapping[str, Part],
    ) -> Contexts:
        """A private copy of what is read, which nobody can edit. It is to hold `others` too."""
        names: dict[str | None, str] = {None: MAIN}
        names.update((name, f"folder-{index}") for index, name in enumerate(folders))
        for listing in range(MOST_LISTINGS):
            if listing:
                self._list_anew()
            parts = {}
            for name, part in names.items():
                paths = (path for read in reads if read.folder == name for path in self(read))
                parts[part] = self.folder(name).part(paths, not_before)
            copy.update({**parts, **others})
            held = {part: copy.entries(part) for part in parts}
            if all(held[name].keys() == part.entries.keys() for name, part in parts.items()):
                break
        copies = {
            name: Folder.known(copy.root(part), held[part], parts[part].linked)
            for name, part in names.items()
        }
        result = Contexts(copies[None], copy.root(MAIN).parent, self._dockerfile)
        result._folders = copies
        if all(held[name] == part.entries for name, part in parts.items()):
            result._reads = {read: self._reads[read] for read in reads}
        return result

    def _list_anew(self) -> None:
        self._reads.clear()
        for folder in self._folders.values():
            folder.forget_entries()


def _existing(folder: Path, view: View) -> Path:
    if not view.is_folder(folder):
        raise InputError("the build context is not a folder.", "check the path.", str(folder))
    return folder
