"""The parts of an image's name."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pinwheel.errors import InputError
from pinwheel.text import shorten

DOCKER_HUB = "docker.io"

_NAME = re.compile(
    r"(?:(localhost|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\]):\d+)/)?"
    r"([a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Name:
    registry: str
    path: str
    tag: str = ""
    digest: str = ""

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}"

    @property
    def reference(self) -> str:
        return self.digest or self.tag or "latest"

    @property
    def is_local(self) -> bool:
        """Whether the image is only in the engine, as `localhost/...` says by convention."""
        return self.registry == "localhost"


def is_image_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not text.startswith("sha256:")


def parse(text: str) -> Name:
    match = _NAME.fullmatch(text)
    if not match or not is_image_name(text):
        fix = "write [registry/]name[:tag][@sha256:...], with the name in lower case."
        raise InputError(f"{shorten(text, 200)!r} cannot name an image.", fix)
    registry, path, tag, digest = match.groups("")
    if registry in ("", DOCKER_HUB, f"index.{DOCKER_HUB}"):
        registry, path = DOCKER_HUB, path if "/" in path else f"library/{path}"
    return Name(registry, path, tag, digest)
