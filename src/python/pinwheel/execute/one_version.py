"""Refuses an image whose stages read different versions of one file."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.execute.results import ContextReader, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import Files
from pinwheel.graph.units import Unit
from pinwheel.sources.context.folder import HARD_LINK
from pinwheel.text import shorten


def check_one_version(
    session: Session, unit: Unit, needs: Mapping[Ref, Result], files: Files
) -> None:
    """Each unit reads the workspace when its turn comes, which can be hours after its needs did."""
    reads = (read for node in unit.nodes for read in node.stage.files)
    seen = {
        (read.folder, path): _content(entry)
        for read in reads
        for path, entry in files(read).items()
    }
    history = session.history(unit.dockerfile)
    for plan_key, inputs in _readers_behind(unit, needs):
        facts = history.facts(plan_key)
        for name, entry in facts.files.items() if facts else ():
            named = re.match(r"/context-(\d+)/", name)
            folder = inputs[int(named[1])].name if named else None
            path = name[named.end() :] if named else name
            if seen.setdefault((folder, path), _content(entry)) != _content(entry):
                cause = (
                    f"{shorten(path, 200)} was edited during the build, so {unit.root.name} "
                    "would hold two versions of it."
                )
                fix = "run again. What was built is kept."
                raise BuildError(cause, fix, unit.dockerfile, unit.root.stage.line)


def context_readers(
    unit: Unit, needs: Mapping[Ref, Result], plan_keys: Mapping[str, str]
) -> frozenset[ContextReader]:
    """For the unit's `Result`. `plan_keys` are those of its nodes."""
    own = {(plan_keys[node.name], node.inputs) for node in unit.nodes if node.stage.files}
    return frozenset(own | _readers_behind(unit, needs))


def _readers_behind(unit: Unit, needs: Mapping[Ref, Result]) -> set[ContextReader]:
    stages = (needs[ref] for ref in unit.needs if ref.kind == "stage")
    return {reader for result in stages for reader in result.context_readers}


def _content(entry: str) -> str:
    """Which name of a file counts as its first depends on the paths that a step reads."""
    return entry.partition(HARD_LINK)[0]
