"""The stages that a new runner would have to build, as tasks that can be spread over several."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import debian
from pinwheel.execute import bases, context_files, costs
from pinwheel.execute.buildkit_inputs import count_runs
from pinwheel.execute.cache_query import recorded
from pinwheel.execute.results import Result, as_base
from pinwheel.execute.session import Session
from pinwheel.graph.keys import plan_facts
from pinwheel.graph.nodes import FLAVOR
from pinwheel.graph.runner_waves import Task
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.project import Project

Stage = tuple[Project, str]  # A node.

_UNKNOWN_SECONDS = 600  # A stage that runs something and has no past build may well be slow.
_REQUESTS_AT_ONCE = 8


@dataclass
class _Miss:
    group: StageGroup
    key: str  # Stages with one key are built once.
    seconds: float
    makes_base: str  # The base that Pinwheel must make for it, if any.
    dependencies: list[Stage] = field(default_factory=list)  # Those that are misses too.


def tasks_before(
    session: Session, jobs: Sequence[Sequence[Stage]]
) -> tuple[dict[str, Task], dict[str, list[Stage]]]:
    """What must be built before these last jobs, in order; and the stages of each task."""
    misses = _misses(session, [stage for job in jobs for stage in job])
    keys = {stage: miss.key for stage, miss in misses.items()}
    # Two runners would each make a base that they lack, so what starts from one stays together.
    for stage, miss in misses.items():
        if miss.makes_base and not miss.dependencies:
            keys[stage] = miss.makes_base
    left = _left_to_last_jobs(misses, jobs)
    tasks: dict[str, Task] = {}
    stages: dict[str, list[Stage]] = {}
    for stage, miss in ((stage, miss) for stage, miss in misses.items() if stage not in left):
        own = stages.setdefault(keys[stage], [])
        flavor = miss.group.root.labels.get(FLAVOR, "")
        task = tasks.get(keys[stage], Task(0, flavor=flavor))
        is_twin = any(misses[other].key == miss.key for other in own)
        needed = {keys[one] for one in miss.dependencies if one not in left}
        tasks[keys[stage]] = Task(
            task.seconds + (0 if is_twin else miss.seconds), task.dependencies | needed, task.flavor
        )
        own.append(stage)
    order = TopologicalSorter({key: sorted(task.dependencies) for key, task in tasks.items()})
    return {key: tasks[key] for key in order.static_order()}, stages


def _left_to_last_jobs(
    misses: Mapping[Stage, _Miss], jobs: Sequence[Sequence[Stage]]
) -> set[Stage]:
    """The misses that get no job of their own.

    They are each image that one job alone wants, what cannot be shared, and what only copies
    sources. That takes no time, and would tie all flavors to one runner.
    """
    wanted_by: dict[str, set[int]] = {}
    for number, stage in ((number, one) for number, job in enumerate(jobs) for one in job):
        if stage in misses:
            wanted_by.setdefault(misses[stage].key, set()).add(number)
    read = {misses[one].key for miss in misses.values() for one in miss.dependencies}
    private, only_copied, images = set[Stage](), set[Stage](), set[Stage]()
    for stage, miss in misses.items():
        nodes = miss.group.nodes
        if any(node.private_args for node in nodes) or private.intersection(miss.dependencies):
            private.add(stage)
        elif all(node.files_only for node in nodes) and only_copied.issuperset(miss.dependencies):
            only_copied.add(stage)
        elif miss.key not in read and len(wanted_by[miss.key]) == 1 and not nodes[-1].files_only:
            images.add(stage)
    return private | only_copied | images


def _misses(session: Session, wanted: Sequence[Stage]) -> dict[Stage, _Miss]:
    """Each after its dependencies. What a stored stage was built from is not needed."""
    nodes: dict[Project, list[str]] = {}
    for project, node in wanted:
        nodes.setdefault(project, []).extend(project.platforms_of(node).values())
    joined = Joined(nodes)
    projects = [joined.projects[name] for name in joined.order] if nodes else []
    everything: dict[Stage, _Miss] = {}
    on_record: dict[Stage, Result] = {}
    for project in projects:
        groups = project.groups.closure(joined.ends[project.name])
        links = {ref for group in groups for ref in group.dependencies if ref.kind == "link"}
        theirs = {ref: on_record.get(_stage_of(joined, project, ref)) for ref in links}
        linked = {ref: as_base(result) for ref, result in theirs.items() if result}
        known, _ = recorded(session, groups, project.context, linked, asks_servers=True)
        on_record.update(((project, r.name), one) for r, one in known.items() if r.kind == "stage")
        everything.update(_described(session, joined, project, groups, known))
    missing: set[Stage] = set()
    seen = pending = {(joined.projects[one.name], node) for one in nodes for node in nodes[one]}
    while pending:
        lacking = pending - _in_store(
            session, {s: on_record[s] for s in pending & on_record.keys()}
        )
        missing |= lacking
        pending = {one for stage in lacking for one in everything[stage].dependencies} - seen
        seen = seen | pending
    in_order = ((project, node.name) for project, node in joined.parts)
    return {
        stage: replace(
            everything[stage],
            dependencies=[one for one in everything[stage].dependencies if one in missing],
        )
        for stage in ((joined.projects[project.name], node) for project, node in in_order)
        if stage in missing
    }


def _described(
    session: Session,
    joined: Joined[Project],
    project: Project,
    groups: Sequence[StageGroup],
    known: Mapping[Ref, Result],
) -> Iterator[tuple[Stage, _Miss]]:
    """Each of a project's groups, as it would be as a miss."""
    files = context_files.in_workspace(session, project.plan.dockerfile, project.context)
    facts = plan_facts(project.plan.closure(group.root.name for group in groups), files)
    past = costs.past_costs(session, groups)
    for group in groups:
        name = group.root.name
        seconds = past[name].seconds if name in past else _UNKNOWN_SECONDS * bool(count_runs(group))
        unmade = (ref.name for ref in bases.bases_of(group) if ref not in known)
        base = next((one for one in unmade if one.startswith(debian.BOOTSTRAP_REPOSITORY)), "")
        built = [_stage_of(joined, project, ref) for ref in group.dependencies if ref.is_built]
        yield (project, name), _Miss(group, facts[Ref("stage", name)].key, seconds, base, built)


def _stage_of(joined: Joined[Project], project: Project, ref: Ref) -> Stage:
    owner, node = project.follow(ref) if ref.kind == "link" else (project, ref.name)
    return joined.projects[owner.name], node


def _in_store(session: Session, results: Mapping[Stage, Result]) -> set[Stage]:
    with session.sharing() as shared, ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        if shared:
            images = pool.map(shared.image, [result.identity for result in results.values()])
            return {stage for stage, image in zip(results, images) if image}
    return set()
