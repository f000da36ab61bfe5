"""The packages that are installed in an image."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from pinwheel.engine.client import Engine, Image
from pinwheel.engine.contents import output_of, platform_flags
from pinwheel.engine.package_databases import READERS, RPM_QUERY, packages_in
from pinwheel.engine.render import SMALL_FOLDER
from pinwheel.errors import BuildError

# Raise this when an image can give other packages, so that it is read again.
READER_VERSION = 2

_LISTS = f"{SMALL_FOLDER}/lists/"
_WANTED = " -o ".join(f"-path '{pattern}'" for pattern in READERS)
# Copies out only the files that are read, which spares streaming an image of many gigabytes.
_SCRIPT = " && ".join(
    (
        f"mkdir -p {_LISTS}",
        # BusyBox has an rpm too, which knows neither flag.
        r"{ ! rpm --version || rpm -qa --qf '%{NAME} %{VERSION}-%{RELEASE}\n'"
        f" > /{RPM_QUERY}; }}",
        rf"find / -xdev -path {SMALL_FOLDER} -prune -o ! -type d \( {_WANTED} \)"
        f""" -exec /bin/sh -c 'cp -P --parents "$@" {_LISTS}' sh {{}} +""",
    )
)
_PROBE, _LISTS_VARIABLE = "pinwheel-probe", "PINWHEEL_PACKAGE_LISTS"
# After `probe_stage`, these make an image answer `installed` for the stage that was probed.
KEEPING_LISTS = (
    f"ENV {_LISTS_VARIABLE}=/.pinwheel-packages/",
    f"COPY --from={_PROBE} {_LISTS} /.pinwheel-packages/",
)


def probe_stage(base: str) -> list[str]:
    """The lines of a stage that gathers the lists of packages of an image or a stage."""
    run = f"RUN --network=none {json.dumps(['/bin/sh', '-c', _SCRIPT])}"
    return [f"FROM {base} AS {_PROBE}", "USER 0:0", run]


def installed(engine: Engine, image: Image, scratch: Path) -> dict[str, str]:
    """The version of each package by `type/name`, as in a package URL.

    Several versions are joined by spaces.
    """

    def read(*lines: str) -> dict[str, str]:
        flags = platform_flags(engine, image.name)
        with output_of(engine, "\n".join(lines), scratch, flags=flags) as tar:
            return packages_in(tar, scratch)

    if folder := image.env.get(_LISTS_VARIABLE):
        return read("FROM scratch", f"COPY --from={image.name} {folder} /")
    if not image.triggers:
        with suppress(BuildError):  # It has no shell, or no `find`.
            return read(
                *probe_stage(image.name), "FROM scratch", f"COPY --from={_PROBE} {_LISTS} /"
            )
    return read("FROM scratch", f"COPY --from={image.name} / /")
