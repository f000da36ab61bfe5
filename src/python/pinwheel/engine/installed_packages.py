"""The packages that are installed in an image: dpkg, apk, rpm and Python."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from pinwheel.engine.client import Engine, Image
from pinwheel.engine.contents import output_of, platform_flags
from pinwheel.engine.render import SMALL_FOLDER
from pinwheel.errors import BuildError

_LISTS = f"{SMALL_FOLDER}/lists/"
# Copies out only the lists, which spares streaming an image of many gigabytes.
_SCRIPT = " && ".join(
    (
        f"mkdir -p {_LISTS} && cd {_LISTS}",
        "for list in var/lib/dpkg/status lib/apk/db/installed; do [ ! -f /$list ]"
        " || { mkdir -p ${list%/*} && cat /$list > $list; } || exit; done",
        # BusyBox has an rpm too, which knows neither flag.
        r"{ ! rpm --version || rpm -qa --qf '%{NAME} %{VERSION}-%{RELEASE}\n' > rpm; }",
        "find / -xdev -name '*.dist-info' -prune -print"
        " -o -name '*.egg-info' -prune -print > python",
    )
)
_PROBE, _LISTS_VARIABLE = "pinwheel-probe", "PINWHEEL_PACKAGE_LISTS"
# After `probe_stage`, these make an image answer `installed` for the stage that was probed.
KEEPING_LISTS = (
    f"ENV {_LISTS_VARIABLE}=/.pinwheel-packages/",
    f"COPY --from={_PROBE} {_LISTS} /.pinwheel-packages/",
)
_DISTRIBUTION = re.compile(
    r"(?:.*/)?(?:site|dist)-packages/([^/-]+)-([^/-]+)[^/]*\.(?:dist|egg)-info"
)


def probe_stage(base: str) -> list[str]:
    """The lines of a stage that gathers the lists of packages of an image or a stage."""
    run = f"RUN --network=none {json.dumps(['/bin/sh', '-c', _SCRIPT])}"
    return [f"FROM {base} AS {_PROBE}", "USER 0:0", run]


def installed(engine: Engine, image: Image, scratch: Path) -> dict[str, str]:
    """The version of each package by `type/name`, as in a package URL.

    Several versions are joined by spaces.
    """
    read = partial(_read, engine, image, scratch)
    if folder := image.env.get(_LISTS_VARIABLE):
        return read(f"FROM scratch\nCOPY --from={image.name} {folder} /", is_probe=True)
    if not image.triggers:
        with suppress(BuildError):  # It has no shell.
            lines = [*probe_stage(image.name), "FROM scratch", f"COPY --from={_PROBE} {_LISTS} /"]
            return read("\n".join(lines), is_probe=True)
    return read(f"FROM scratch\nCOPY --from={image.name} / /\n", is_probe=False)


def _read(
    engine: Engine, image: Image, scratch: Path, dockerfile: str, is_probe: bool
) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    with output_of(engine, dockerfile, scratch, flags=platform_flags(engine, image.name)) as tar:
        for member in tar:
            for name, version in _listed(tar, member, is_probe):
                found.setdefault(name, set()).add(version)
    return {name: " ".join(sorted(versions)) for name, versions in sorted(found.items())}


def _listed(
    tar: tarfile.TarFile, member: tarfile.TarInfo, is_probe: bool
) -> Iterator[tuple[str, str]]:
    def text() -> str:
        file = tar.extractfile(member) if member.isreg() else None
        return file.read().decode(errors="replace") if file else ""

    def records() -> Iterator[dict[str, str]]:
        return (dict(re.findall(r"(?m)^(\w+): ?(.*)", block)) for block in text().split("\n\n"))

    if re.fullmatch(r"var/lib/dpkg/status(\.d/[^/]+(?<!\.md5sums))?", member.name):
        for fields in records():
            if "Package" in fields and fields.get("Status", " installed").endswith(" installed"):
                yield f"deb/{fields['Package']}", fields.get("Version", "")
    elif member.name == "lib/apk/db/installed":
        yield from ((f"apk/{fields['P']}", fields["V"]) for fields in records() if "P" in fields)
    elif is_probe and member.name == "rpm":
        yield from (
            (f"rpm/{name}", version) for name, version in re.findall(r"(\S+) (\S+)", text())
        )
    for path in text().splitlines() if is_probe and member.name == "python" else [member.name]:
        if match := _DISTRIBUTION.fullmatch(path):
            yield f"pypi/{re.sub('[._]+', '-', match[1]).lower()}", match[2]
