"""What the output of a build asks of its push, beyond the names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinwheel.oci.manifests import Manifest


@dataclass(frozen=True)
class PushForm:
    """With one, a push also leaves no tag of Pinwheel's own, where the engine allows that."""

    by_digest: bool = False  # The names are repositories, and get no tag.
    docker_types: bool | None = None  # Docker's media types, or OCI's. None for the engine's.
    # Those that Docker's classic store could not hold.
    annotations: Mapping[str, str] = field(default_factory=dict)

    @property
    def edits_manifest(self) -> bool:
        return self.docker_types is not None or bool(self.annotations)

    def applied(self, manifest: Manifest) -> Manifest:
        if not self.edits_manifest:
            return manifest
        return manifest.with_media_types(bool(self.docker_types)).with_annotations(self.annotations)
