"""Reading and filling a cache mount. BuildKit has no call for that, so a RUN does it.

The RUN needs sh, find, stat and tar in the image that it is given. Beside the tool's entries, the
mount's folder `.pinwheel` holds an empty file for each pack that it has, and its last listing.
"""

from __future__ import annotations

import json
import re
import tarfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pinwheel.dockerfile import flags
from pinwheel.dockerfile.stage import CacheMount
from pinwheel.engine import buildkit_api, contents, protobuf
from pinwheel.engine.client import Engine
from pinwheel.engine.render import SMALL_FOLDER
from pinwheel.text import encode

_OWN = ".pinwheel"
# BuildKit keeps a separate folder for each combination of these.
_IDENTIFYING = ("uid", "gid", "mode", "sharing")
_BEFORE_ID, _OUR_IDS = ' with id "[^/"]*/', "pinwheel-"
# What BuildKit may expand, unquote or escape between a Dockerfile's id and its own description.
_REWRITTEN = re.compile(r"""\$(?:\{.*\}|\w*)|['"\\]|[^ -~]""")
_DISK_USAGE = "/moby.buildkit.v1.Control/DiskUsage"
_RECORDS = 1  # The number of a field in its answer.
_CREATED_AT = 6  # In a record.
_SECONDS, _NANOSECONDS = 1, 2  # In a time.
_OUT = f"{SMALL_FOLDER}/out"
_START = f"set -e; mkdir -p {_OUT} /cache/{_OWN}/packs; cd /cache; "
_LIST = f"find . -path ./{_OWN} -prune -o -type f -exec stat -c '%s\t%y\t%n' {{}} +"


class Entry(NamedTuple):
    size: int
    changed: str  # A tool moves this on when it uses the entry.


@dataclass(frozen=True)
class Mount:
    engine: Engine
    image: str
    platform: str
    id: str
    options: tuple[str, ...] = ()


def options_of(mount: CacheMount) -> tuple[str, ...]:
    found = flags.mount_options(mount.flag.removeprefix("--mount="))
    return tuple(f"{name}={found[name]}" for name in _IDENTIFYING if name in found)


def time_made(engine: Engine, mount_id: str, only_in_use: bool = False) -> float | None:
    """When BuildKit made a cache mount's newest folder. None if it has none, as after a prune.

    To list a folder that no RUN has can cost the next RUN its files: see `execute.mount_listings`.
    """
    terms = (f"description~={json.dumps(one)}" for one in _patterns(mount_id))
    wanted = ",".join(["type==exec.cachemount", *terms, *(["inuse"] if only_in_use else [])])
    with buildkit_api.connected(engine) as buildkit:
        answer = b"".join(buildkit.answers(_DISK_USAGE, protobuf.of_text(wanted)))
    times = (
        protobuf.number(time, _SECONDS) + protobuf.number(time, _NANOSECONDS) / 1e9
        for record in protobuf.contents(answer, _RECORDS)
        for time in protobuf.contents(record, _CREATED_AT)
    )
    return max(times, default=None)


def _patterns(mount_id: str) -> Iterator[str]:
    """What BuildKit's description of a mount matches."""
    parts = _REWRITTEN.split(mount_id)
    yield f'{_BEFORE_ID}{".*".join(map(re.escape, parts))}"$'
    if not parts[0]:  # It cannot be an id that Pinwheel gave. Go's patterns have no "not".
        others = (f"{_OUR_IDS[:n]}[^{letter}]" for n, letter in enumerate(_OUR_IDS))
        yield f"{_BEFORE_ID}({'|'.join(others)})"


def packs_in(mount: Mount, scratch: Path) -> set[str]:
    return set(_texts(mount, f"ls {_OWN}/packs > {_OUT}/packs", scratch)["packs"].split())


def unpack(mount: Mount, packs: Mapping[str, Path], scratch: Path) -> None:
    """Unpacks packs into a cache mount, in their order. Their files are moved away."""
    (context := scratch / f"packs-{uuid.uuid4().hex}").mkdir()
    for name, file in packs.items():
        file.rename(context / name)
    steps = (f"tar -xf /in/{name}; " for name in packs)
    with _output(mount, f"{''.join(steps)}{_LIST} > {_OWN}/listing", scratch, context):
        pass


def changes(mount: Mount, scratch: Path) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """A cache mount's files at the last look, and now."""
    old = f"cat {_OWN}/listing > {_OUT}/before 2> /dev/null || true"
    found = _texts(mount, f"{old}; {_LIST} > {_OUT}/now; cp {_OUT}/now {_OWN}/listing", scratch)
    return _entries(found["before"]), _entries(found["now"])


@contextmanager
def packed(
    mount: Mount, name: str, paths: Sequence[str], scratch: Path
) -> Iterator[tarfile.TarFile]:
    """A stream of these files. The mount then counts as having the pack of this name."""
    (context := scratch / f"paths-{name}").mkdir()
    (context / "paths").write_bytes(encode("".join(f"./{path}\n" for path in paths)))
    # A file that its tool has dropped meanwhile is left out.
    script = f"tar -cf - -T /in/paths | tar -xf - -C {_OUT}; : > {_OWN}/packs/{name}"
    with _output(mount, script, scratch, context) as tar:
        yield tar


def every_file(mount: Mount, scratch: Path) -> AbstractContextManager[tarfile.TarFile]:
    return _output(mount, f"cp -R . {_OUT}; rm -r {_OUT}/{_OWN}", scratch)


def _entries(listing: str) -> dict[str, Entry]:
    rows = (line.split("\t", 2) for line in listing.split("\n"))
    whole = (row for row in rows if len(row) == 3 and row[0].isdecimal() and row[2].isprintable())
    return {path.removeprefix("./"): Entry(int(size), changed) for size, changed, path in whole}


def _texts(mount: Mount, script: str, scratch: Path) -> dict[str, str]:
    with _output(mount, script, scratch) as tar:
        files = ((member.name, tar.extractfile(member)) for member in tar)
        return {name: file.read().decode(errors="surrogateescape") for name, file in files if file}


@contextmanager
def _output(
    mount: Mount, script: str, scratch: Path, context: Path | None = None
) -> Iterator[tarfile.TarFile]:
    fields = ["type=cache", f"id={mount.id}", "target=/cache", *mount.options]
    mounts = f"--mount={flags.join_fields(fields)}" + (" --mount=target=/in" if context else "")
    # The last word keeps BuildKit from reusing the step. --no-cache would empty the mount.
    command = json.dumps(["/bin/sh", "-c", _START + script, uuid.uuid4().hex])
    dockerfile = (
        f"FROM --platform={mount.platform} {mount.image} AS work\nUSER 0:0\n"
        f"RUN --network=none {mounts} {command}\nFROM scratch\nCOPY --from=work {_OUT}/ /\n"
    )
    with contents.output_of(mount.engine, dockerfile, scratch, context) as tar:
        yield tar
