"""Give a wheel a local version, and optionally a platform, everywhere that it states them."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.errors import BuildError, InputError
from pinwheel.text import capped
from pinwheel.wheels._archive import Archive, open_wheel
from pinwheel.wheels._contents import Contents, read_contents
from pinwheel.wheels._metadata import data_folders, disagreements, other_pythons, set_header
from pinwheel.wheels._name import TAG_SET, WheelName, parse_version
from pinwheel.wheels._platform import is_linux, lowest_manylinux, unmet
from pinwheel.wheels._record import render_record, sha256_of, wrong_hash
from pinwheel.wheels._zip_writer import Member, write_zip

__all__ = ["retag"]


def retag(wheel: Path, local: str, out_dir: Path, platform: str | None = None) -> Path:
    """Write `wheel` into `out_dir` with the local version `local`, and return the new path.

    `platform` is a tag, "auto" for the lowest manylinux tag that the binaries meet, or None to
    keep the file name's. Raises InputError for bad input, such as a wheel that disagrees with its
    RECORD, and BuildError for a platform that the binaries do not meet; neither writes anything.
    """
    if platform is not None:
        platform = _checked_platform(platform)
    with open_wheel(wheel, as_installers=True) as archive:
        version = parse_version(f"{archive.name.version.public}+{local}")
        if version is None:
            raise InputError(
                f"{local!r} is not a local version",
                "use letters and digits, with dots between them and no +, such as rocm1000.",
                str(wheel),
            )
        name = replace(archive.name, version=version)
        _refuse(archive, [*disagreements(archive, retaggable=False), *other_pythons(archive)])
        contents = read_contents(archive, host=platform is not None, gpu=False)
        # A new RECORD would vouch for files that changed after the build. WHEEL is excused: release
        # scripts edit its platform and forget RECORD, and the platform is written anew here.
        excused = wrong_hash(f"{archive.dist_info}/WHEEL")
        _refuse(archive, [problem for problem in contents.record.problems if problem != excused])
        if platform is not None:
            name = replace(name, platform=_met_platform(archive, contents, platform))
        target = out_dir / str(name)
        _write_atomically(target, _members(archive, name, contents.record.sha256))
    return target


def _checked_platform(platform: str) -> str:
    tags = platform.lower().split(".")
    if tags != ["auto"] and not (
        re.fullmatch(TAG_SET, platform) and all(tag == "any" or is_linux(tag) for tag in tags)
    ):
        raise InputError(
            f"{platform!r} is not a Linux platform tag",
            "use auto, or a tag such as manylinux_2_28_x86_64 or linux_x86_64.",
        )
    return ".".join(sorted(set(tags)))


def _met_platform(archive: Archive, contents: Contents, platform: str) -> str:
    fix = "use the platform auto, or build on an older system."
    if platform == "auto":
        platform = lowest_manylinux(archive.name.platforms, contents.binaries)
        fix = "rebuild that binary, or keep the wheel's platform tag."
    problems = list(contents.unreadable)
    for tag in platform.split("."):
        problems += unmet(tag, contents.binaries)
    if problems:
        raise BuildError(_summary(problems), fix, str(archive.path))
    return platform


def _refuse(archive: Archive, problems: Sequence[str]) -> None:
    if problems:
        fix = "retag the wheel as its build wrote it, or pack your edits with `wheel pack`."
        raise archive.refusal(_summary(problems), fix)


def _summary(problems: Sequence[str]) -> str:
    return "\n  ".join(capped(problems, 10))


def _members(archive: Archive, name: WheelName, sha256: Mapping[str, str]) -> list[Member]:
    stem = f"{name.project}-{name.version}"
    dist_info = f"{stem}.dist-info"
    moved = {archive.dist_info: dist_info, **dict.fromkeys(data_folders(archive), f"{stem}.data")}
    metadata = set_header(archive.read_metadata("METADATA"), "Version", [str(name.version)])
    wheel = set_header(archive.read_metadata("WHEEL"), "Tag", name.tags)
    wheel = set_header(wheel, "Build", [name.build] if name.build else [])
    edited = {f"{dist_info}/METADATA": metadata, f"{dist_info}/WHEEL": wheel}

    files: list[tuple[Member, str]] = []
    # `sha256` leaves out the old RECORD and its signatures, which no longer hold.
    for old, digest in sha256.items():
        top, slash, rest = old.partition("/")
        path = moved.get(top, top) + slash + rest
        if path in edited:
            files.append((Member.stored(path, edited[path]), sha256_of(edited[path])))
        else:
            files.append((_copy(archive, old, path), digest))
    # The wheel format asks for the dist-info folder to come last.
    files.sort(key=lambda file: (file[0].path.startswith(f"{dist_info}/"), file[0].path))
    path = f"{dist_info}/RECORD"
    record = render_record(path, ((member.path, digest, member.size) for member, digest in files))
    return [*(member for member, _ in files), Member.stored(path, record)]


def _copy(archive: Archive, old: str, path: str) -> Member:
    entry = archive.members[old]
    return Member(
        path,
        executable=bool(entry.external_attr >> 16 & 0o111),
        method=entry.compress_type,
        crc=entry.CRC,
        size=entry.file_size,
        compressed_size=entry.compress_size,
        compressed=archive.compressed_chunks(old),
    )


def _write_atomically(target: Path, members: Iterable[Member]) -> None:
    # Not tempfile, whose files ignore the umask and only their owner can read.
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as out:
                write_zip(out, members)
                out.flush()
                os.fsync(out.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write the wheel: {error.strerror}",
            "choose a writable folder with room for it.",
            str(target),
        ) from error
