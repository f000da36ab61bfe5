"""Gathers what an image or a wheel was made from, and writes its documents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.execute import cache_query, package_lists
from pinwheel.execute.actions import removed, stage_result
from pinwheel.execute.bases import bases_of, recorded_base
from pinwheel.execute.calls import call
from pinwheel.execute.lock_policy import FIX
from pinwheel.execute.results import Result
from pinwheel.execute.run_graph import QueryCache
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.release.provenance.attached_files import Document, Subject, documents
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.project import Project


def documents_of(
    scheduler: Scheduler,
    project: Project,
    node: str,
    kind: Literal["image", "wheel"],
    name: str,
    digest: str,
) -> list[Document]:
    joined = Joined({project: [node]}, project)
    if (
        any(one.lock or one.base_locks for _, one in joined.parts)
        and stage_result(scheduler, project, node).lacks_lock
    ):
        raise BuildError(
            f"{name} was not built from its lock, which its provenance would name.", FIX
        )
    nodes = [joined.node(*part) for part in joined.parts]
    blank = Subject(kind, name, digest, project.plan.dockerfile, nodes, "", {}, {}, {}, {})
    behind: dict[Ref, Subject] = {}
    subject = _gathered(scheduler, blank, behind, project, node)
    trees, bases, tools = dict(subject.trees), dict(subject.bases), dict(subject.tools)
    for link, found in behind.items():
        other = joined.projects[link.name.partition("#")[0]]
        bases.update(found.bases)
        tools.update((joined.name(other, stage), its) for stage, its in found.tools.items())
        trees.update((joined.ref(other, Ref("pin", n)).name, its) for n, its in found.trees.items())
    return documents(replace(subject, trees=trees, bases=bases, tools=tools))


def _gathered(
    scheduler: Scheduler, subject: Subject, behind: dict[Ref, Subject], project: Project, node: str
) -> Subject:
    """The subject with its images' facts.

    `behind` gets the same for each image dependency, however distant.
    """
    links = [link for one in project.plan.closure([node]) for link in one.links]
    for link in links:
        if link not in behind:  # As for a wheel, its own packages count only as those of a tool.
            part = replace(subject, kind="wheel", digest="", nodes=())
            behind[link] = _gathered(scheduler, part, behind, *project.follow(link))
    linked = {link: Result(behind[link].digest, behind[link].plan_key) for link in links}
    groups, graph = project.groups.closure([node]), scheduler.result(QueryCache(project))
    partial = {ref: one for ref, one in graph.partial_results.items() if ref.name != node}
    for _ in range(2):
        with scheduler.job(f"Describing {subject.name}", is_shown=False) as session:
            answer = _filled(session, subject, groups, project.context, {**linked, **partial})
        if isinstance(answer, Subject):
            return answer
        gone = [ref.name for ref in answer]
        partial = {ref: one for ref, one in partial.items() if ref not in answer}
        scheduler.results(call(stage_result, project, name, local=True) for name in gone)
    raise removed(gone[0])


def _filled(
    session: Session,
    subject: Subject,
    groups: Sequence[StageGroup],
    context: str,
    linked: Mapping[Ref, Result],
) -> Subject | list[Ref]:
    """Fills in the rest of `subject`. Gives instead the stages that must be rebuilt for that."""
    known, _ = cache_query.recorded(session, groups, context, linked)
    last = known.get(Ref("stage", groups[-1].root.name))
    if last is None or (subject.kind == "image" and last.identity != subject.digest):
        raise BuildError(f"the inputs of {subject.name} changed during the run.", "run again.")
    packages: dict[str, Mapping[str, str] | None] = {
        group.root.name: package_lists.packages_in(
            session, known[Ref("stage", group.root.name)].identity
        )
        for group in groups
        if group.is_open or group.is_locked or (group is groups[-1] and subject.kind == "image")
    }
    if gone := [Ref("stage", name) for name, found in packages.items() if found is None]:
        return gone
    tools = {name: found or {} for name, found in packages.items()}
    contents = tools.pop(groups[-1].root.name) if subject.kind == "image" else {}
    bases = {pair for group in groups for pair in bases_of(group).items()}
    return replace(
        subject,
        digest=subject.digest or last.identity,
        plan_key=last.plan_key,
        trees={ref.name: found.identity for ref, found in known.items() if ref.kind == "pin"},
        bases={
            ref.name: recorded_base(session, base) or "" for ref, base in sorted(bases, key=str)
        },
        contents=contents,
        tools=tools,
    )
