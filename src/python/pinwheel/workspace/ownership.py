"""The files that could change a stage, as globs for a tool that selects by changed file.

They may match more than the stage reads, and never less.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pinwheel.dockerfile import patterns
from pinwheel.dockerfile.stage import FileRead
from pinwheel.graph.nodes import Node
from pinwheel.sources.context.contexts import is_awaited
from pinwheel.sources.context.folder import Folder
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.lock_file import lock_path


class Ownership:
    """Globs are relative to the workspace, as the spec's paths are."""

    def __init__(self, spec: BuildSpec, context: str, workspace: Path) -> None:
        self._spec, self._context, self._workspace = spec, context, workspace

    def named_paths(self, nodes: Iterable[Node]) -> list[str]:
        """What the stages name, without what lies inside folders."""
        reads = {read for node in nodes for read in _reads(node)}
        return sorted({self._in(read, _glob(read.path, read.match)) for read in reads} - {"."})

    def globs(self, node: Node, flavors: Collection[str]) -> list[str]:
        dockerfile = self._spec.dockerfile.path
        found = [_glob(dockerfile)]
        found += map(_glob, self._spec.bake.sources if self._spec.bake else ())
        # A flavor could begin or cease to set any arg or pin that the stage looks up.
        if node.stage.consulted or node.stage.reads_anything or node.labels:
            found += [flavor.file for flavor in self._spec.flavors if flavor.name in flavors]
        if any(ref.kind == "image" for ref in node.inputs):
            found.append(_glob(lock_path(dockerfile)))
        for read in _reads(node):
            found += [self._in(read, ".dockerignore"), _glob(f"{dockerfile}.dockerignore")]
            for glob in (_glob(read.path, read.match), *map(_glob, self._links(read))):
                found += [self._in(read, glob), self._in(read, f"{glob}/**".lstrip("/"))]
        base = {".", self._context, *(read.folder for read in node.stage.files)}
        return [glob for glob in dict.fromkeys(found) if glob not in base]

    def _in(self, read: FileRead, glob: str) -> str:
        folder = self._context if read.folder is None else read.folder
        return posixpath.normpath(posixpath.join(_glob(folder), glob))

    def _links(self, read: FileRead) -> list[str]:
        """The links on the way to a source, and where they lead."""
        folder = Folder(self._workspace / (self._context if read.folder is None else read.folder))
        links: set[str] = set()
        with suppress(OSError, patterns.PatternError):  # Keying the stage reports these.
            ends = folder.starts(patterns.clean(read.path), read.match != "literal", links)
            if links:
                return sorted({*links, *ends})
        return []


def _reads(node: Node) -> list[FileRead]:
    return [read for read in node.stage.files if not is_awaited(read.folder)]


def _glob(path: str, match: str = "literal") -> str:
    parts = []
    for part in filter(None, patterns.clean(path).split("/")):
        if "**" in part and match == "parents":
            break
        # Classes, escapes and braces are spelt otherwise there, so any name stands in for them.
        odd = re.search(r"[\[\]\\{}!]|^\s|\s$", part)
        parts.append("*" if odd else re.sub(r"\*+", "*", part))
    return "/".join(parts)
