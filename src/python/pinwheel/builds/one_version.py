"""Refuses an image whose stages read different versions of one file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from pinwheel.builds.results import Result
from pinwheel.builds.session import Session
from pinwheel.cache.history import History
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.graph.keys import Facts, Files
from pinwheel.graph.units import Unit
from pinwheel.text import shorten


def check_one_version(
    session: Session, unit: Unit, needs: Mapping[Ref, Result], files: Files
) -> None:
    """Each unit reads the workspace when its turn comes, which can be hours after its needs did."""
    reads = (read for node in unit.nodes for read in node.stage.files)
    seen = {(read.folder, path): entry for read in reads for path, entry in files(read).items()}
    keys = [needs[ref].plan_key for ref in unit.needs if ref.kind == "stage"]
    for facts in _closure(session.history(unit.dockerfile), keys):
        for name, entry in facts.files.items():
            named = re.match(r"/context-(\d+)/", name)
            folder = facts.inputs[int(named[1])].name if named else None
            path = name[named.end() :] if named else name
            if seen.setdefault((folder, path), entry) != entry:
                cause = (
                    f"{shorten(path, 200)} was edited during the build, so {unit.root.name} "
                    "would hold two versions of it."
                )
                fix = "run again. What was built is kept."
                raise BuildError(cause, fix, unit.dockerfile, unit.root.stage.line)


def _closure(history: History, plan_keys: list[str]) -> Iterator[Facts]:
    pending, known = list(plan_keys), set(plan_keys)
    while pending:
        if facts := history.facts(pending.pop()):
            yield facts
            inputs = zip(facts.inputs, facts.identities)
            pending += {key for ref, key in inputs if ref.kind == "stage"} - known
            known.update(facts.identities)
