"""What Pants' own Docker backend, if it is on, has and needs."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.addresses import Address
from pants.engine.target import SourcesField, Target

from pinwheel_pants import bridge


def _images(everything: Iterable[Target]) -> list[Target]:
    # By name: to import its target types would slow every start.
    return [target for target in everything if target.alias == "docker_image"]


def dockerfiles(everything: Iterable[Target]) -> set[str]:
    fields = (image.get(SourcesField) for image in _images(everything))
    return {path for field in fields for path in bridge.source_globs(field)[0]}


async def bases(everything: Iterable[Target]) -> Iterable[Address]:
    return await bridge.dependencies(_images(everything))
