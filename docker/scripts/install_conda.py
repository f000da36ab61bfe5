"""Adds conda-forge's packages to /opt/python: `install_conda.py SPEC...`. It needs py-rattler."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

PREFIX = Path("/opt/python")
HOST_CERTIFICATES = Path("/run/secrets/ca-certificates")
# Each package's record in conda-meta names it, so it must be the same in every build.
CACHE = "/tmp/rattler-cache"

# Of an ELF symbol table: the size of an entry, and where its binding and type are.
SYMBOL_SIZE, SYMBOL_INFO = 24, 4
WEAK_OBJECT = b"\x21"


async def install(specs: list[str]) -> None:
    present = [rattler.PrefixRecord.from_path(file) for file in PREFIX.glob("conda-meta/*.json")]
    kept = [f"{one.name.normalized} =={one.version} {one.build}" for one in present]
    machine = rattler.VirtualPackage.detect()
    # conda's own variables, which rattler does not read.
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    pinned = os.environ.get("CONDA_PINNED_PACKAGES", "").split("&")
    records = await rattler.solve(
        [f"{alias}/conda-forge" if alias else "conda-forge"],
        [*kept, *specs],
        # A lock's channel has only what this step adds.
        locked_packages=present,
        virtual_packages=machine,
        constraints=list(filter(None, pinned)),
    )
    await rattler.install(records, PREFIX, show_progress=False)


def keep_protobuf_to_itself() -> None:
    """Lets torch and NIXL load into one process.

    Each has its own protobuf, and both export their static objects as STB_GNU_UNIQUE. The loader
    then gives the two libraries one copy, whose layout fits only the first. A weak symbol is what
    `-fno-gnu-unique` would have made.
    """
    for library in (path for path in PREFIX.glob("lib/libprotobuf.so.*") if not path.is_symlink()):
        command = ["readelf", "--wide", "--section-headers", "--dyn-syms", str(library)]
        listing = subprocess.check_output(command, text=True)
        (table,) = re.findall(r"DYNSYM +\w+ (\w+)", listing)
        with library.open("r+b") as file:
            for number in re.findall(r"(?m)^ *(\d+):.* OBJECT +UNIQUE ", listing):
                file.seek(int(table, 16) + SYMBOL_SIZE * int(number) + SYMBOL_INFO)
                file.write(WEAK_OBJECT)


if __name__ == "__main__":
    if HOST_CERTIFICATES.is_file() and HOST_CERTIFICATES.stat().st_size:
        os.environ["SSL_CERT_FILE"] = str(HOST_CERTIFICATES)
    os.environ["RATTLER_CACHE_DIR"] = CACHE
    asyncio.run(install(sys.argv[1:]))
    shutil.rmtree(CACHE)
    keep_protobuf_to_itself()
