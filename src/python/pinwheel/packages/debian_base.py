"""The context from which BuildKit makes a minimal Debian out of locked packages, on any Linux."""

from __future__ import annotations

import io
import lzma
import os
import shutil
from pathlib import Path

from pinwheel.errors import BuildError
from pinwheel.graph.stage_lock import StageLock
from pinwheel.packages.releases import members_of_deb
from pinwheel.packages.step_folder import SCRIPTS, Places

# The second stage leaves one layer, without the files that the installation has replaced.
DOCKERFILE = (
    "FROM scratch AS installed",
    "ADD files/*.tar /",
    "RUN --network=none --mount=source=packages,target=/dev/packages sh /dev/packages/base.sh",
    "FROM scratch",
    "COPY --from=installed / /",
    'CMD ["bash"]',
)


def write_context(folder: Path, lock: StageLock, places: Places, sources: str) -> None:
    """`sources` is the text of the image's sources.list."""
    (files := folder / "files").mkdir(parents=True)
    (packages := folder / "packages").mkdir()
    for file in lock.of_kind("deb"):
        os.link(places[file.sha256], packages / file.name)
        # base-files comes first, since it makes /bin and /lib links.
        order = 0 if file.name.startswith("base-files_") else 1
        _write_files_of(packages / file.name, files / f"{order}-{file.sha256}.tar")
    shutil.copyfile(SCRIPTS / "base.sh", packages / "base.sh")
    (packages / "date").write_text(str(lock.date))
    (packages / "sources.list").write_text(sources)
    (packages / "sources.list").chmod(0o644)


def _write_files_of(package: Path, archive: Path) -> None:
    members = dict(members_of_deb(io.BytesIO(package.read_bytes())))
    if "data.tar.xz" in members:  # To unpack it, BuildKit would need the program xz on its host.
        with lzma.open(io.BytesIO(members["data.tar.xz"])) as source, archive.open("wb") as file:
            shutil.copyfileobj(source, file)
    elif other := [data for name, data in members.items() if name.startswith("data.tar")]:
        archive.write_bytes(other[0])
    else:
        raise BuildError(f"{package.name} is no Debian package.", "lock the base again.")
