"""The values of --output. Tags and pushes are ours to make, and BuildKit writes the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.engine.contents import folder_output
from pinwheel.engine.flag_values import (
    IMAGE_OUTPUTS,
    format_attributes,
    parse_boolean,
    parse_output,
)
from pinwheel.errors import InputError
from pinwheel.graph.nodes import platform_word

_PLAIN_ATTRIBUTES = {"type", "name", "push"}


@dataclass
class Asked:
    """What the outputs of one build ask for."""

    names: list[str] = field(default_factory=list)
    push: bool = False
    load: bool = False
    exports: list[str] = field(default_factory=list)  # Those with a `dest`, as for buildx.


def parse(texts: Iterable[str], tags: Sequence[str] = ()) -> Asked:
    """Reads the values of --output. As in buildx, `tags` take the place of each output's `name`."""
    asked, pushed_names = Asked(), set[str]()
    for text in filter(None, texts):
        attributes = parse_output(text)
        kind = attributes["type"]
        if "dest" in attributes:
            has_placeholders = any("{" in tag for tag in tags)
            if tags and kind in IMAGE_OUTPUTS and not has_placeholders:
                attributes["name"] = ",".join(tags)
            asked.exports.append(format_attributes(attributes))
        elif kind in ("docker", "image", "registry") and attributes.keys() <= _PLAIN_ATTRIBUTES:
            names = [] if tags else list(filter(None, attributes.get("name", "").split(",")))
            asked.names += names
            asked.load |= kind == "docker"
            if kind == "registry" or parse_boolean(attributes.get("push", "false"), "push"):
                asked.push = True
                pushed_names.update(names)
        elif kind != "cacheonly":
            fix = "give a folder, an output with dest=, or type=image with only name= and push=."
            raise InputError(f"Pinwheel cannot make the output {text}.", fix)
    if asked.push and (unpushed := set(asked.names) - pushed_names):
        cause = (
            f"Pinwheel pushes an image under all its names, and no output pushes {min(unpushed)}."
        )
        raise InputError(cause, "give that name in a second run, which builds nothing again.")
    return asked


def check(exports: Iterable[str], platforms: Collection[str]) -> None:
    for text in (text for text in exports if len(platforms) > 1):
        if parse_output(text)["type"] != "local":
            cause = f"Pinwheel cannot write {len(platforms)} platforms to the output {text}."
            raise InputError(cause, "give a folder, or one --platform.")


def for_platform(export: str, platform: str) -> str:
    """A folder gets one inside for each platform, as from buildx."""
    attributes = parse_output(export)
    is_split = parse_boolean(attributes.get("platform-split", "true"), "platform-split")
    return folder_output(Path(attributes["dest"], platform_word(platform) if is_split else ""))
