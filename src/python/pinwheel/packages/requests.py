"""What in a stage asks for packages, so that a lock can tell that it is older than its stage."""

from __future__ import annotations

import re

from pinwheel.graph.keys import Files, digest
from pinwheel.graph.nodes import Node

_LISTS_PACKAGES = re.compile(
    r"(?:^|/)(?:[^/]*(?:requirements|constraints|packages)[^/]*\.(?:txt|in)|requirements/[^/]+\.txt"
    r"|pyproject\.toml|setup\.(?:py|cfg)|environment[^/]*\.ya?ml|[^/]+\.(?:list|sources))$"
)
_DOWNLOADS = re.compile(
    r"(?m)(?:^|[;&|(])\s*(curl|wget|git +(?:clone|fetch))\s[^;&|\n]{0,1000}?"
    r"https?://(?!localhost|127\.)"
)


def lists_packages(path: str) -> bool:
    return bool(_LISTS_PACKAGES.search(path))


def package_lists(node: Node, files: Files) -> dict[tuple[str | None, str], str]:
    """By context and path, the entries of those that a step with the network can see."""
    last = max((step.line for step in node.stage.networked_steps), default=0)
    return {
        (read.folder, path): entry
        for read in node.stage.files
        if read.line <= last
        for path, entry in files(read).items()
        if entry.startswith("file ") and lists_packages(path)
    }


def requests_hash(node: Node, files: Files) -> str:
    commands = [step.command.words for step in node.stage.networked_steps if step.command]
    # A file's mode depends on the umask of a checkout.
    listed = [(path, entry.split()[-1]) for (_, path), entry in package_lists(node, files).items()]
    return digest("requests", commands, sorted(listed))[:16]


def other_download(node: Node) -> str:
    """The program, if a step plainly downloads something that is no package. It spares a trial."""
    commands = (step.command.words for step in node.stage.networked_steps if step.command)
    found = _DOWNLOADS.search("\n".join(map(" ".join, commands)))
    return found[1].split()[0] if found else ""
