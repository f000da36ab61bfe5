"""Makes sure that a pull leaves the engine with every blob of its image.

containerd does not fetch a layer that it has unpacked before, not even one that came in another
compression then. Such an image runs, but cannot be pushed, saved or converted.
"""

from __future__ import annotations

from pathlib import Path

from pinwheel.engine import blob_reader, image_import
from pinwheel.engine.client import Engine, Image
from pinwheel.errors import RegistryError
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.layouts import Blob


def complete(
    engine: Engine, image: Image, name: str, platform: str, access: Access, scratch: Path
) -> None:
    """Fetches what the engine lacks of an image that it has just pulled by this name."""
    if not engine.has_containerd_store:
        return
    manifest, missing = blob_reader.missing_blobs(engine, image.engine_id, platform)
    if not missing:
        return
    from pinwheel.oci.repository import Repository  # Slow to import.

    repository = Repository(names.parse(name), access)
    for digest in (blob["digest"] for blob in missing):
        with (scratch / digest).open("wb") as file:
            if not repository.download(digest, file):
                raise RegistryError(f"cannot pull the layer {digest} of {name}.", "run again.")
    image_import.add_blobs(
        engine, manifest, (Blob.in_file(one, scratch.joinpath) for one in missing)
    )
