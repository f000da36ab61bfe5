"""The two hashes by which a lock of format 2 tells that its stage has changed.

They must stay as that format has them. Locking again replaces them with those of `requests`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from pinwheel.dockerfile.scope import is_proxy_arg
from pinwheel.graph.keys import Files, digest
from pinwheel.graph.nodes import Node
from pinwheel.packages.addresses import plain_address, urls_in
from pinwheel.packages.requests import lists_packages, with_variables
from pinwheel.sources.context.contexts import Contexts

_NAMES_SOURCES = re.compile(
    r"(?:requirements|constraints)[^/]*(?:/[^/]+)?\.(?:txt|in)$"
    r"|(?:\.(?:sh|list|sources|condarc)|pip\.conf|uv\.toml|environment[^/]*\.ya?ml)$"
)
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_CHOOSES_A_SOURCE = re.compile(r"(PIP|UV|CONDA|MAMBA)_\w*(INDEX|LINKS|CHANNEL)")


def _package_lists(node: Node, files: Files) -> dict[tuple[str | None, str], str]:
    """The entries, by context and path, of the package lists that a networked step can see."""
    last = max((step.line for step in node.stage.networked_steps), default=0)
    return {
        (read.folder, path): entry
        for read in node.stage.files
        if read.line <= last
        for path, entry in files(read).items()
        if entry.startswith("file ") and lists_packages(path)
    }


def requests_hash(node: Node, files: Files) -> str:
    commands: list[Sequence[str]] = []
    for step, variables in with_variables(node.stage.steps, {}):
        if step.command and step.command.has_network:
            used = _used_by(" ".join(step.command.words), variables)
            commands.append([*step.command.words, *map("=".join, sorted(used.items()))])
    # A file's mode depends on the umask of a checkout.
    listed = [(path, entry.split()[-1]) for (_, path), entry in _package_lists(node, files).items()]
    return digest("requests", commands, sorted(listed))[:16]


def sources_hash(nodes: Sequence[Node], inherited: Mapping[str, str], files: Contexts) -> str:
    """The hash of the URLs given to networked steps, less their hosts, which may be mirrors.

    Offline, every index seems to have the locked files, be it /whl/rocm6.4 or /whl/rocm7.0.
    """
    steps = [step for node in nodes for step in node.stage.steps]
    last = max((i for i, s in enumerate(steps) if s.command and s.command.has_network), default=-1)
    lines = {step.line for step in steps[: last + 1]}
    scripts = {
        files.folder(read.folder).root / path
        for read in (read for node in nodes for read in node.stage.files if read.line in lines)
        for path, entry in files(read).items()
        if entry.startswith("file ") and _NAMES_SOURCES.search(path)
    }
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in sorted(scripts)]
    urls = []
    for step, variables in with_variables(steps[: last + 1], inherited):
        if step.keyword in ("RUN", "COPY"):
            given = [step.text, *texts] if step is steps[last] else [step.text]
            text = _COMMENT.sub("", "\n".join(given))
            urls += urls_in([text, *_used_by(text, variables).values()], variables)
    paths = sorted({"/".join(plain_address(url).split("/")[3:]) for url in urls} - {""})
    return digest("sources", paths)[:16] if paths else ""


def _used_by(text: str, variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that the text names, and those that a package manager reads by itself."""
    named = set(re.findall(r"\$\{?(\w+)", text))
    return {
        name: value
        for name, value in variables.items()
        if (name in named or _CHOOSES_A_SOURCE.match(name)) and not is_proxy_arg(name)
    }
