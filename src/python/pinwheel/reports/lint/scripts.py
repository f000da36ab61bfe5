"""ARGs that a copied or mounted script reads, though no instruction names them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from pinwheel.dockerfile.arg_moves import Move, named_in
from pinwheel.graph.nodes import Plan
from pinwheel.sources.context.contexts import Contexts

_LARGEST_SCRIPT = 1 << 20


def readers(moves: Iterable[Move], plan: Plan, files: Contexts) -> dict[str, Path]:
    """A file, by ARG, that names the ARG and is there for a step that its move would pass."""
    ends = {move.name: max(move.lines) for move in moves}
    found: dict[str, Path] = {}
    for read in {read: None for node in plan.nodes.values() for read in node.stage.files}:
        wanted = {name for name, end in ends.items() if read.line < end and name not in found}
        for name, entry in files(read).items() if wanted else ():
            path = files.folder(read.folder).root / name
            if entry.startswith("file ") and _may_be_script(path, plan.dockerfile):
                named = wanted & named_in(path.read_text(errors="replace"))
                found = {**dict.fromkeys(named, path), **found}
    return found


def _may_be_script(path: Path, dockerfile: str) -> bool:
    is_other = path.samefile(dockerfile) or path.suffix in (".md", ".rst") or ".git" in path.parts
    return not is_other and path.stat().st_size <= _LARGEST_SCRIPT
