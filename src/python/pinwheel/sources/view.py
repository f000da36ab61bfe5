"""The files that planning sees: the disk as it is, or as it was at a git revision."""

from __future__ import annotations

import os
from pathlib import Path

from pinwheel.text import read_bytes

_MOST_LINKS = 40  # As in Linux.


class View:
    """The disk as it is. A subclass moves some paths elsewhere."""

    def locate(self, path: str) -> str:
        """Where the file is kept. No folder on the way to `path` may be a link."""
        return path

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def resolve(self, path: Path) -> Path:
        """The absolute path, with every link followed."""
        done, pending, links = "/", list(reversed(path.absolute().parts[1:])), 0
        while pending:
            step = os.path.normpath(os.path.join(done, pending.pop()))
            if links < _MOST_LINKS and os.path.islink(self.locate(step)):
                links += 1
                pending += reversed(Path(os.readlink(self.locate(step))).parts)
            else:
                done = step
        return Path(done)

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(self.locate(str(self.resolve(path))))

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(self.locate(str(self.resolve(path))))

    def read(self, path: Path, shown: str) -> bytes:
        return read_bytes(Path(self.locate(str(self.resolve(path)))), shown)


DISK = View()
