"""The values of --output. Tags and pushes are ours to make, and BuildKit writes the rest."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.engine.contents import folder_output
from pinwheel.errors import InputError
from pinwheel.graph.nodes import platform_word


@dataclass
class Asked:
    names: list[str] = field(default_factory=list)
    push: bool = False
    load: bool = False
    exports: list[str] = field(default_factory=list)


def parse(texts: Iterable[str]) -> Asked:
    asked = Asked()
    for text in texts:
        fields = _fields(text)
        kind, is_plain = fields.get("type"), fields.keys() <= {"type", "name", "push"}
        if kind is None:
            asked.exports.append("type=tar,dest=-" if text == "-" else folder_output(Path(text)))
        elif "dest" in fields:
            asked.exports.append(text)
        elif kind in ("docker", "image", "registry") and is_plain:
            asked.names += filter(None, fields.get("name", "").split(","))
            asked.push |= kind == "registry" or fields.get("push") == "true"
            asked.load |= kind == "docker"
        elif kind != "cacheonly":
            fix = "give a folder, an output with dest=, or type=image with only name= and push=."
            raise InputError(f"Pinwheel cannot make the output {text}.", fix)
    return asked


def check(exports: Iterable[str], platforms: Collection[str]) -> None:
    for text in (text for text in exports if len(platforms) > 1):
        if _fields(text)["type"] != "local":
            cause = f"Pinwheel cannot write {len(platforms)} platforms to the output {text}."
            raise InputError(cause, "give a folder, or one --platform.")


def for_platform(export: str, platform: str) -> str:
    """A folder gets one inside for each platform, as from buildx."""
    fields = _fields(export)
    is_split = fields.get("platform-split") != "false"
    return folder_output(Path(fields["dest"], platform_word(platform) if is_split else ""))


def _fields(text: str) -> dict[str, str]:
    return dict(field.partition("=")[::2] for field in next(csv.reader([text]), []))
