"""Writes an image's files to a folder: `python -m pinwheel.execute.stage_files IMAGE FOLDER`."""

from __future__ import annotations

import sys
from pathlib import Path

from pinwheel.engine import contents
from pinwheel.errors import BuildError
from pinwheel.execute import image_transfers
from pinwheel.execute.processes import process_settings
from pinwheel.text import capped


def main(image_id: str, folder: str) -> int:
    out = Path(folder).absolute()
    with process_settings.session() as session, session.store.scratch() as scratch:
        if not (image := image_transfers.load(session, image_id)):
            return process_settings.UNAVAILABLE
        contents.export(session.engine, image.name, contents.folder_output(out), scratch)
        odd = (f"/{path.relative_to(out)}" for path in out.rglob("*") if _is_odd(path, out))
        if listed := ", ".join(capped(sorted(odd), 5)):
            cause = f"Pants cannot hold a device, or a link that leads outside: {listed}."
            raise BuildError(
                cause, "end with a FROM scratch stage that copies only what is wanted."
            )
    return 0


def _is_odd(path: Path, root: Path) -> bool:
    """Whether a path is no plain file or folder.

    Pants would follow a link on this machine, and take its files for the stage's.
    """
    if path.is_symlink():
        return path.readlink().is_absolute() or not path.resolve().is_relative_to(root.resolve())
    return not (path.is_file() or path.is_dir())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
