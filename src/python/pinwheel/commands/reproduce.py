"""`reproduce`: build nodes again with no cache, and name the files that differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinwheel.dockerfile.stage import Ref
from pinwheel.execute import reproduction
from pinwheel.execute.scheduler import Scheduler
from pinwheel.text import capped
from pinwheel.workspace.project import Project

_MOST_FILES = 100


@dataclass(frozen=True)
class Verdict:
    """How a node's second build compares with its stored result."""

    node: str
    differences: Sequence[str]
    by_files: bool  # Its digest varies by design, so only its files are compared.

    def __str__(self) -> str:
        same = f"gives the same {'files' if self.by_files else 'digest'}."
        head = f"{self.node} {'differs:' if self.differences else same}"
        return "\n  ".join([head, *capped(self.differences, _MOST_FILES)])


def reproduce(scheduler: Scheduler, wanted: Mapping[Project, Sequence[str]]) -> list[Verdict]:
    """The stored results stay as they are."""
    return [
        Verdict(
            project.label(Ref("stage", node)),
            reproduction.build_again(scheduler, project, node),
            reproduction.counts_by_files(project.groups.of(node)),
        )
        for project, roots in wanted.items()
        for node in dict.fromkeys(n for root in roots for n in project.platforms_of(root).values())
    ]
