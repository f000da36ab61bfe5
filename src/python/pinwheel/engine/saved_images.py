"""Images as `docker save` gives them, which from Docker 25 on is an OCI layout."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.text import shorten


@contextmanager
def saved(engine: Engine, name: str) -> Iterator[tarfile.TarFile]:
    """A stream."""
    argv, pipe = [engine.docker, "save", name], subprocess.PIPE
    with subprocess.Popen(argv, env=engine.env, stdout=pipe, stderr=pipe) as process:
        is_whole = False
        with suppress(tarfile.TarError), tarfile.open(fileobj=process.stdout, mode="r|") as tar:
            yield tar
            is_whole = True
        said = process.communicate()[1].decode(errors="replace")
    if process.returncode or not is_whole:
        raise BuildError(f"cannot save {name}: {shorten(said, 300)}", "run again.")


def unpack(engine: Engine, name: str, folder: Path) -> str:
    """Writes the image to a folder, as an OCI layout. Gives its digest there."""
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    with saved(engine, name) as tar:
        for member in tar:
            is_wanted = re.fullmatch(r"blobs/sha256/\w+|index\.json|oci-layout", member.name)
            if is_wanted and member.isreg() and (content := tar.extractfile(member)):
                with (folder / member.name).open("wb") as file:
                    shutil.copyfileobj(content, file, 1 << 20)
    return str(json.loads((folder / "index.json").read_bytes())["manifests"][0]["digest"])
