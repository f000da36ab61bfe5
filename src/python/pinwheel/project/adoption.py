"""What to declare for a Dockerfile that has no target yet."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pinwheel.context.contexts import Contexts
from pinwheel.dockerfile import document
from pinwheel.dockerfile.patterns import clean
from pinwheel.git.command import run_git
from pinwheel.graph.nodes import Pin
from pinwheel.project.recipe import Recipe, plan

GLOBS = ("Containerfile", "Dockerfile", "Dockerfile[._-]*", "*.Dockerfile", "*.dockerfile")


@dataclass(frozen=True)
class Proposal:
    context: str  # From the workspace's root, which is empty.
    variant: str  # As `rocm` of `rocm.Dockerfile`.
    last_node: str
    repository: str
    is_named: bool = True  # Else `last_node` is a number, which an edit can give to another stage.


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
    last, is_named = planned.roots[-1].node, bool(dockerfile.stages[-1].name)
    return Proposal("" if context == "." else context, variant, last, repository, is_named)


def hidden(workspace: Path) -> list[str]:
    """Dockerfiles that git tracks in folders such as `.ci`, which Pants ignores by default."""
    if not (workspace / ".git").exists():
        return []
    listed = os.fsdecode(run_git("-C", workspace, "ls-files", "-z").stdout).split("\0")
    paths = (PurePosixPath(file) for file in listed if is_dockerfile(file))
    dotted = (path for path in paths if any(part[0] == "." for part in path.parent.parts))
    return [str(path) for path in dotted if any(map(path.match, GLOBS))]


def _word(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
