"""SOURCE_DATE_EPOCH for Docker's classic store, whose exporter ignores it.

The image is saved, the times of its own layers are lowered, and those layers are loaded again.
"""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
from pathlib import Path
from typing import IO

from pinwheel.engine import saved_images
from pinwheel.engine.client import Engine, Image
from pinwheel.errors import BuildError
from pinwheel.oci.configurations import dated
from pinwheel.sources.context.tree import file_sha256


def lower_times(
    engine: Engine, image: Image, name: str, base_layers: int, epoch: int, scratch: Path
) -> None:
    """Moves `name` from the image to one in which nothing above its base is after the epoch."""
    own, config, lowered = image.layers[base_layers:], None, dict[str, Path]()
    with saved_images.saved(engine, name) as saved:
        for member in saved:
            digest = member.name.replace("blobs/sha256/", "sha256:")
            content = saved.extractfile(member) if member.isreg() else None
            if content and digest == image.engine_id:
                config = json.load(content)
            elif content and digest in own:
                lowered[digest] = _lowered(content, epoch, scratch / f"layer-{len(lowered)}")
    if config is None or lowered.keys() != set(own):
        raise BuildError(f"`docker save` gave only a part of {name}.", "run again.")
    digests = {old: f"sha256:{file_sha256(path)}" for old, path in lowered.items()}
    layers = [*image.layers[:base_layers], *(digests[old] for old in own)]
    data = json.dumps(dated(config, layers, base_layers, epoch), sort_keys=True).encode()
    file = hashlib.sha256(data).hexdigest()
    # The engine does not open the file of a layer that it has, so the base's are left out.
    index = [{"Config": file, "RepoTags": [name], "Layers": layers}]
    with tarfile.open(scratch / "lowered.tar", "w") as archive:
        for path, text in ((file, data), ("manifest.json", json.dumps(index).encode())):
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
        for old, layer in lowered.items():
            archive.add(layer, digests[old])
            layer.unlink()
    engine.run("load", "--quiet", f"--input={scratch / 'lowered.tar'}")
    engine.untag(image.engine_id)


def _lowered(layer: IO[bytes], epoch: int, path: Path) -> Path:
    with (
        tarfile.open(fileobj=layer, mode="r|", encoding="utf-8") as old,
        tarfile.open(path, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as new,
    ):
        for member in old:
            member.mtime = min(int(member.mtime), epoch)
            headers = member.pax_headers.items()
            times = ("atime", "ctime", "mtime")
            member.pax_headers = {key: value for key, value in headers if key not in times}
            new.addfile(member, old.extractfile(member) if member.isreg() else None)
    return path
