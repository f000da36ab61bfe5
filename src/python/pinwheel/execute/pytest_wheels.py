"""The wheels of pytest, which each image test gets."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path

from pinwheel import disk
from pinwheel.errors import InputError
from pinwheel.execute.image_tests import PYTEST_LOCK
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.sources.context.tree import file_sha256
from pinwheel.sources.pins.package_index import Releases

# The wheels suit any Python. This is the oldest that an image may have.
_IMAGE = "cp39-cp39-manylinux_2_17_x86_64"


def folder(session: Session) -> Path:
    """Holds each wheel unpacked, where a PEX has it. It is fetched once."""
    home = session.settings.cache_dir / "pytest" / f"wheels-{file_sha256(PYTEST_LOCK)[:16]}"
    with disk.locked(session.settings.cache_dir / "pytest.lock"):
        if not home.exists():
            with session.store.scratch() as scratch:
                for row in re.findall(r"(\S+)==(\S+) --hash=sha256:(\w+)", PYTEST_LOCK.read_text()):
                    _unpack(session, scratch, *row)
                home.parent.mkdir(mode=0o700, exist_ok=True)
                (scratch / "pex").rename(home)
    return home


def _unpack(session: Session, scratch: Path, name: str, version: str, sha256: str) -> None:
    if not session.indexes:
        raise InputError("there is no pip to name a Python index for pytest.", "give --index-url.")
    pin = Pin(name, PYTEST_LOCK.name, "python", name, version, sha256, "", wheel=_IMAGE)
    releases = Releases(pin, session.remotes, session.indexes, scratch)
    file = releases.download_locked(scratch / "wheel")
    with zipfile.ZipFile(scratch / "wheel") as wheel:
        wheel.extractall(scratch / "pex/.deps" / file.name)
