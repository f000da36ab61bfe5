"""What to declare for a Dockerfile that has no target yet."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pinwheel.dockerfile import document
from pinwheel.dockerfile.patterns import clean
from pinwheel.graph.nodes import Pin
from pinwheel.release.recipe import Recipe, plan
from pinwheel.sources.context import Contexts

GLOBS = ("Containerfile", "Dockerfile", "Dockerfile[._-]*", "*.Dockerfile", "*.dockerfile")


@dataclass(frozen=True)
class Proposal:
    context: str  # From the workspace's root, which is empty.
    variant: str  # As `rocm` of `rocm.Dockerfile`.
    last_node: str
    repository: str


def is_dockerfile(path: str) -> bool:
    """For a path that one of `GLOBS` matches."""
    return not path.endswith((".dockerignore", ".lock", ".md", ".bak", ".orig", "~"))


def propose(workspace: Path, path: str, data: bytes, pins: tuple[Pin, ...]) -> Proposal:
    dockerfile = document.load(data, path)
    planned = plan(Recipe(dockerfile, pins=pins), {})
    reads = {read for node in planned.nodes.values() for read in node.stage.files}

    def found_in(folder: str) -> int:
        files = Contexts.of(workspace, path, folder)
        return sum(bool(files(read)) for read in reads if clean(read.path))

    # `docker build -f docker/Dockerfile .` is common, so the copied files decide. Nearest wins.
    folders = [str(parent) for parent in PurePosixPath(path).parents]
    context = max(folders, key=found_in)
    variant = _word(re.sub("(?i)(docker|container)file", "", posixpath.basename(path)))
    name = _word((workspace / context).resolve().name) or "image"
    repository = "-".join(filter(None, (name, variant)))
    return Proposal("" if context == "." else context, variant, planned.roots[-1].node, repository)


def _word(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
