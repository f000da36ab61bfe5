"""Refuses an image whose stages read different versions of one file."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.execute.results import ContextReader, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.sources.context.folder import HARD_LINK
from pinwheel.text import shorten


def check_one_version(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result], files: Files
) -> None:
    """Refuses an image made from two versions of one file.

    Each group reads the workspace when its turn comes, which can be hours after its dependencies
    did.
    """
    reads = (read for node in group.nodes for read in node.stage.files)
    seen = {
        (read.folder, path): _content(entry)
        for read in reads
        for path, entry in files(read).items()
    }
    history = session.history(group.dockerfile)
    for plan_key, inputs in _readers_behind(group, dependencies):
        facts = history.facts(plan_key)
        for name, entry in facts.files.items() if facts else ():
            named = re.match(r"/context-(\d+)/", name)
            folder = inputs[int(named[1])].name if named else None
            path = name[named.end() :] if named else name
            if seen.setdefault((folder, path), _content(entry)) != _content(entry):
                cause = (
                    f"{shorten(path, 200)} was edited during the build, so {group.root.name} "
                    "would hold two versions of it."
                )
                fix = "run again. What was built is kept."
                raise BuildError(cause, fix, group.dockerfile, group.root.stage.line)


def context_readers(
    group: StageGroup, dependencies: Mapping[Ref, Result], plan_keys: Mapping[str, str]
) -> frozenset[ContextReader]:
    """The `context_readers` of a group's result. `plan_keys` are those of its nodes."""
    own = {(plan_keys[node.name], node.inputs) for node in group.nodes if node.stage.files}
    return frozenset(own | _readers_behind(group, dependencies))


def _readers_behind(group: StageGroup, dependencies: Mapping[Ref, Result]) -> set[ContextReader]:
    stages = (dependencies[ref] for ref in group.dependencies if ref.kind == "stage")
    return {reader for result in stages for reader in result.context_readers}


def _content(entry: str) -> str:
    """Which name of a file counts as its first depends on the paths that a step reads."""
    return entry.partition(HARD_LINK)[0]
