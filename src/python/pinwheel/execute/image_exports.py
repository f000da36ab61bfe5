"""Writes a finished image to a file or a folder, as the exporters of buildx do."""

from __future__ import annotations

import json
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Callable

from pinwheel.dockerfile.references import familiar
from pinwheel.engine import contents
from pinwheel.engine.client import Image
from pinwheel.engine.flag_values import format_attributes
from pinwheel.execute import image_contents
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import platform_word
from pinwheel.oci import layouts, names
from pinwheel.oci.layouts import Blob
from pinwheel.oci.manifests import Manifest, described_platform, index_of
from pinwheel.workspace.outputs import Export
from pinwheel.workspace.stamp import Stamp

_STDOUT = 1
_CREATED = "org.opencontainers.image.created"
# Writes the files of one platform, given a value of buildx's --output.
FilesWriter = Callable[[str], None]


def files_of_image(session: Session, image: Image, output: str) -> None:
    with session.store.scratch() as scratch:
        contents.export(session.engine, image.name, output, scratch)


def write_files(session: Session, writers: Mapping[str, FilesWriter], export: Export) -> None:
    """An output of the type `local` or `tar`. Of several platforms, each gets a folder in it."""
    if len(writers) > 1 and export.kind == "tar":
        _write_one_tar(session, writers, export)
        return
    for platform, writer in writers.items():
        attributes = {"type": export.kind, "dest": export.destination, **export.attributes}
        if len(writers) > 1:
            attributes.pop("platform-split", None)
            attributes["dest"] += f"/{platform_word(platform)}" if export.splits_platforms else ""
        writer(format_attributes(attributes))


def _write_one_tar(session: Session, writers: Mapping[str, FilesWriter], export: Export) -> None:
    with _opened(export.destination) as file, tarfile.open(fileobj=file, mode="w|") as whole:
        for platform, writer in writers.items():
            folder = tarfile.TarInfo(platform_word(platform))
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            whole.addfile(folder)
            with session.store.scratch() as scratch:
                own = replace(export, destination=str(scratch / "files.tar"))
                write_files(session, {platform: writer}, own)
                with tarfile.open(own.destination) as part:
                    for member in part:
                        content = part.extractfile(member) if member.isreg() else None
                        whole.addfile(_moved(member, folder.name), content)


def _moved(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    member.name = f"{folder}/{member.name}"
    if member.islnk():
        member.linkname = f"{folder}/{member.linkname}"
    kept = (item for item in member.pax_headers.items() if item[0] not in ("path", "linkpath"))
    member.pax_headers = dict(kept)
    return member


def write_layout(
    session: Session, images: Mapping[str, Image], export: Export, stamp: Stamp
) -> Manifest:
    """An output of the type `oci` or `docker`. Gives the manifest or the index that it names."""
    with session.store.scratch() as scratch:
        each = {}
        for platform, image in images.items():
            files = image_contents.for_export(session, image, scratch)
            manifest = files.manifest.with_annotations(stamp.annotations_of("manifest", platform))
            each[platform] = files._replace(manifest=manifest.with_media_types(export.docker_types))
        platform, first = next(iter(each.items()))
        if len(each) > 1:
            entries = [
                (name, one.manifest, stamp.annotations_of("manifest-descriptor", name))
                for name, one in each.items()
            ]
            top = index_of(entries, stamp.index_annotations).with_media_types(export.docker_types)
            entry, notes = top.descriptor, stamp.annotations_of("index-descriptor")
        else:
            top, notes = first.manifest, stamp.annotations_of("manifest-descriptor", platform)
            entry = {**top.descriptor, "platform": described_platform(platform)}
        config = json.loads(first.file_of(first.manifest.blobs[0]["digest"]).read_bytes())
        notes = {**({_CREATED: config["created"]} if config.get("created") else {}), **notes}
        blobs = [Blob.of(top.data), *(blob for one in each.values() for blob in one.blobs)]
        tags = [familiar_with_tag(name) for name in export.names]
        for_docker = [layouts.docker_entry(top, tags)] if export.kind == "docker" else []
        named = [{**entry, "annotations": {**notes, **own}} for own in _name_annotations(export)]
        if export.is_folder:
            _write_folder(Path(export.destination), named, blobs, for_docker)
        else:
            with _opened(export.destination) as file:
                file.writelines(layouts.as_archive(layouts.files_of(named, blobs, for_docker)))
    return top


def familiar_with_tag(name: str) -> str:
    """A name as `docker images` shows it."""
    parsed = names.parse(name)
    return f"{familiar(parsed.repository)}:{parsed.reference}"


def _name_annotations(export: Export) -> list[dict[str, str]]:
    """Those of each entry that the image gets in index.json."""
    named = [
        {layouts.NAME: f"{name.repository}:{name.reference}", layouts.TAG: name.reference}
        for name in map(names.parse, export.names)
    ]
    return named or [{layouts.TAG: "latest"} if export.is_folder else {}]


def _write_folder(
    folder: Path,
    entries: Sequence[Mapping[str, Any]],
    blobs: Sequence[Blob],
    for_docker: Sequence[object],
) -> None:
    """The images that the folder has under other names stay."""

    def name_of(entry: Mapping[str, Any]) -> object:
        notes = entry.get("annotations") or {}
        return notes.get(layouts.NAME), notes.get(layouts.TAG)

    index, taken = folder / "index.json", {*map(name_of, entries)}
    old = layouts.entries_in(index.read_bytes(), folder) if index.exists() else []
    kept = [entry for entry in old if name_of(entry) not in taken]
    for path, blob in layouts.files_of([*kept, *entries], blobs, for_docker).items():
        with _opened(str(folder / path)) as file:
            file.writelines(blob.chunks)


@contextmanager
def _opened(destination: str) -> Iterator[IO[bytes]]:
    """A plain file gets its new content only once that is whole."""
    path = Path(destination)
    if destination == "-" or path.is_symlink() or (path.exists() and not path.is_file()):
        is_stdout = destination == "-"
        with open(_STDOUT if is_stdout else path, "wb", closefd=not is_stdout) as file:
            yield file
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.unfinished")
    try:
        with unfinished.open("wb") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
