"""What to declare for a Dockerfile that has no target yet."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pinwheel.dockerfile import document
from pinwheel.dockerfile.patterns import clean
from pinwheel.graph.nodes import Pin, Plan
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.view import DISK, View
from pinwheel.sources.git.command import run_git
from pinwheel.workspace.build_spec import BuildSpec, plan
from pinwheel.workspace.image_dependencies import images_read

GLOBS = ("Containerfile", "Dockerfile", "Dockerfile[._-]*", "*.Dockerfile", "*.dockerfile")


@dataclass(frozen=True)
class Proposal:
    context: str  # From the workspace's root, which is empty.
    variant: str  # As `rocm` of `rocm.Dockerfile`.
    last_node: str
    repository: str
    is_named: bool = True  # Else `last_node` is a number, which an edit can give to another stage.
    bases: frozenset[str] = frozenset()


def is_dockerfile(path: str) -> bool:
    """Whether a path that one of `GLOBS` matches is a Dockerfile."""
    return not path.endswith((".dockerignore", ".lock", ".md", ".bak", ".orig", "~"))


def propose(workspace: Path, path: str, data: bytes, pins: tuple[Pin, ...]) -> Proposal:
    dockerfile = document.load(data, path)
    planned = plan(BuildSpec(dockerfile, pins=pins), {})
    context, variant = likely_context(workspace, path, planned), variant_of(path)
    name = _word((workspace / context).resolve().name) or "image"
    repository = "-".join(filter(None, (name, variant)))
    bases = frozenset(name for node in planned.nodes.values() for name in images_read(node))
    last, is_named = planned.roots[-1].node, bool(dockerfile.stages[-1].name)
    return Proposal("" if context == "." else context, variant, last, repository, is_named, bases)


def likely_context(workspace: Path, path: str, planned: Plan, view: View = DISK) -> str:
    """Guesses a Dockerfile's context.

    `docker build -f docker/Dockerfile .` is common, so the copied files decide. Nearest wins.
    """
    reads = {read for node in planned.nodes.values() for read in node.stage.files}
    named = [read for read in reads if clean(read.path)]
    folders = [str(parent) for parent in PurePosixPath(path).parents]

    def found_in(folder: str) -> int:
        files = Contexts.of(workspace, path, folder, view)
        return sum(bool(files(read)) for read in named)

    return folders[0] if found_in(folders[0]) == len(named) else max(folders, key=found_in)


def variant_of(path: str) -> str:
    return _word(re.sub("(?i)(docker|container)file", "", posixpath.basename(path)))


def image_names_of(proposals: Mapping[str, Proposal]) -> dict[str, str]:
    """The name by which others start from each Dockerfile's image.

    One name like a folder's can be chance. Two in one namespace are taken for a family.
    """
    found: dict[str, set[str]] = {}
    for base in {base for one in proposals.values() for base in one.bases}:
        own = [path for path in proposals if short_name(base) in short_names(path)]
        is_latest = "/" in base and base.endswith(short_name(base))
        if is_latest and len(own) == 1 and base not in proposals[own[0]].bases:
            found.setdefault(own[0], set()).add(base)
    names = {path: bases.pop() for path, bases in found.items() if len(bases) == 1}
    sizes = Counter(name.rpartition("/")[0] for name in names.values())
    return {path: name for path, name in names.items() if sizes[name.rpartition("/")[0]] > 1}


def short_names(path: str) -> set[str]:
    """What the last part of the name of a Dockerfile's image is likely to be."""
    folder, variant = posixpath.basename(posixpath.dirname(path)).lower(), variant_of(path)
    return {f"{folder}-{variant}".strip("-"), variant} - {""}


def short_name(image: str) -> str:
    """The last part of an image's name.

    Empty for a name with a digest, which no new build can answer to.
    """
    return "" if "@" in image else image.rpartition("/")[2].partition(":")[0]


def is_tagged_like(image: str, path: str) -> bool:
    """Whether the image's tag is the Dockerfile's variant, as `app:base` is for Dockerfile.base."""
    tag = "" if "@" in image else image.rpartition("/")[2].partition(":")[2]
    variant = variant_of(path)
    return bool(variant) and f"-{variant}-" in f"-{_word(tag)}-"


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
