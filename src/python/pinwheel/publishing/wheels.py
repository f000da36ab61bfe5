"""Upload wheels, verify them, and only then list them in an index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Destination:
    upload_to: str
    index: str
    release_tag: str = "v{version}"
    base_url: str = ""
    branch: str = ""
    path: str = ""


def check(destination: Destination) -> None:
    raise NotImplementedError


def describe(destination: Destination) -> str:
    raise NotImplementedError


def publish_wheels(
    destination: Destination,
    wheels: Sequence[Path],
    workspace: Path,
    scratch: Path,
    say: Callable[[str], None],
) -> None:
    raise NotImplementedError
