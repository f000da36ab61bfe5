"""The job that gathers what an image or a wheel was made from, and writes its documents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pinwheel.builds import cache_query, installed
from pinwheel.builds.lock_policy import MEND
from pinwheel.builds.scheduler import Job, Request, Steps, removed, stage_result
from pinwheel.builds.session import Session
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.graph.units import Unit
from pinwheel.project.project import Planned
from pinwheel.provenance.documents import Document, Subject, documents


def documents_of(
    project: Planned, node: str, kind: Literal["image", "wheel"], name: str, digest: str
) -> Steps[list[Document]]:
    nodes = project.plan.closure([node])
    if (
        any(one.lock or one.base_locks for one in nodes)
        and (yield from stage_result(node)).lacks_lock
    ):
        raise BuildError(
            f"{name} was not built from its lock, which its provenance would name.", MEND
        )
    subject = Subject(kind, name, digest, project.plan.dockerfile, nodes, "", {}, {}, {}, {})
    args = (subject, project.units.closure([node]), project.context)
    for _ in range(2):
        answer = yield Job(f"Describing {name}", describe, args, is_shown=False)
        if isinstance(answer[0], Document):
            return list(answer)
        yield [Request(ref, local=True) for ref in answer]
    raise removed(answer[0].name)


def describe(
    session: Session, subject: Subject, units: Sequence[Unit], context: str
) -> list[Document] | list[Ref]:
    """Fills in the rest of `subject`. Gives instead the stages that must be rebuilt for that."""
    known, _ = cache_query.recorded(session, units, context)
    last = known.get(Ref("stage", units[-1].root.name))
    if last is None or (subject.kind == "image" and last.identity != subject.digest):
        raise BuildError(f"the inputs of {subject.name} changed during the run.", "run again.")
    packages: dict[str, Mapping[str, str] | None] = {
        unit.root.name: installed.packages_in(session, known[Ref("stage", unit.root.name)].identity)
        for unit in units
        if unit.is_open or unit.is_locked or (unit is units[-1] and subject.kind == "image")
    }
    if gone := [Ref("stage", name) for name, found in packages.items() if found is None]:
        return gone
    tools = {name: found or {} for name, found in packages.items()}
    contents = tools.pop(units[-1].root.name) if subject.kind == "image" else {}
    subject = replace(
        subject,
        plan_key=last.plan_key,
        trees={ref.name: found.identity for ref, found in known.items() if ref.kind == "pin"},
        bases={ref.name: found.identity for ref, found in known.items() if ref.kind == "image"},
        contents=contents,
        tools=tools,
    )
    return documents(subject)
