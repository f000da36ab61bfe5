"""An image, and the names under which an engine keeps ours.

An image's id is the same on every machine: it is the id that the engine which built it gave it.
That is the digest of its manifest, or in Docker's classic store that of its configuration. An
engine of the other kind calls the same image otherwise, and then keeps it under two names.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

# No registry serves these names, so a missing image fails on loopback and goes no further.
STORE_REPOSITORY = "localhost/pinwheel"
WORKING_PREFIX = f"{STORE_REPOSITORY}:building-"  # Of an image whose id is not yet known.


def stored_name(image_id: str) -> str:
    """A name that can only ever mean this image."""
    return f"{STORE_REPOSITORY}:{image_id.partition(':')[2]}"


def proof_name(image_id: str, engine_id: str) -> str:
    """Anybody can move a stored name. This one also says which image it was put on."""
    return f"{stored_name(image_id)}-is-{engine_id.partition(':')[2][:32]}"


@dataclass(frozen=True)
class Image:
    id: str
    tags: tuple[str, ...]
    env: Mapping[str, str]
    triggers: tuple[str, ...]
    platform: str
    size: int = 0
    place: str = ""  # Its name in a registry, if that is where it was found.
    engine_id: str = ""  # What the engine that has it calls it.
    layers: tuple[str, ...] = ()  # The digests of their uncompressed bytes.
    origins: tuple[str, ...] = ()  # Each `repository@digest` that it was pulled or pushed as.
    shell: tuple[str, ...] = ()  # From a SHELL instruction.
    largest_layer: str = ""  # Its digest, where it is in a registry.
    variant: str = ""  # Of the architecture, which `platform` leaves out.
    is_unloaded: bool = False  # It was found among the store's blobs, and the engine may lack it.

    @property
    def name(self) -> str:
        return self.place or stored_name(self.id)

    @property
    def exact_platform(self) -> str:
        return "/".join(filter(None, (self.platform, self.variant)))

    @property
    def is_stored(self) -> bool:
        return self.id in self.stored_ids

    @property
    def stored_ids(self) -> set[str]:
        """The ids under whose stored name the engine keeps it."""
        own, prefix = self.engine_id or self.id, f"{STORE_REPOSITORY}:"
        named = (
            f"sha256:{tag.removeprefix(prefix)}" for tag in self.tags if tag.startswith(prefix)
        )
        return {one for one in named if one == own or proof_name(one, own) in self.tags}


def image_at(place: str, image_id: str, config: Mapping[str, Any]) -> Image:
    """An image in a registry, from the configuration that the registry holds."""
    fields = ("config", "os", "architecture", "variant")
    data = {name.capitalize(): config.get(name) for name in fields}
    layers = tuple((config.get("rootfs") or {}).get("diff_ids") or ())
    return replace(inspected({**data, "Id": image_id}), place=place, engine_id="", layers=layers)


def inspected(data: Mapping[str, Any]) -> Image:
    """An image, from what `docker image inspect` gives."""
    config = data.get("Config") or {}
    return Image(
        id=data["Id"],
        tags=tuple(data.get("RepoTags") or ()),
        env=dict(item.partition("=")[::2] for item in config.get("Env") or ()),
        triggers=tuple(config.get("OnBuild") or ()),
        shell=tuple(config.get("Shell") or ()),
        platform=f"{data.get('Os')}/{data.get('Architecture')}",
        variant=data.get("Variant") or "",
        size=data.get("Size") or 0,
        engine_id=data["Id"],
        layers=tuple((data.get("RootFS") or {}).get("Layers") or ()),
        origins=tuple(data.get("RepoDigests") or ()),
    )
