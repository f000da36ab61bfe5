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
from pinwheel.graph.uses import has_run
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
    # The keys of its nodes that run something. Only one machine's BuildKit can spare a second run
    # of a node that folds into several groups.
    run_keys: frozenset[str]
    makes_base: str  # The base that Pinwheel must make for it, if any.
    dependencies: list[Stage] = field(default_factory=list)  # Those that are misses too.

    @property
    def work(self) -> set[str]:
        """What two runners would both do, if each had a miss with the same."""
        first = [self.makes_base] if self.makes_base and not self.dependencies else []
        return {self.key, *self.run_keys, *first}


def tasks_before(
    session: Session, jobs: Sequence[Sequence[Stage]]
) -> tuple[dict[str, Task], dict[str, list[Stage]]]:
    """What must be built before these last jobs, in order; and the stages of each task."""
    every = _misses(session, [stage for job in jobs for stage in job])
    misses, read = _shareable(every), {one for miss in every.values() for one in miss.dependencies}
    stages = {  # An image that only one job wants is left to that job.
        misses[own[0]].key: own
        for own in _inseparable(misses)
        if any(one in read or misses[one].group.root.files_only for one in own)
        or sum(not set(own).isdisjoint(_with_platforms(job)) for job in jobs) > 1
    }
    task_of = {stage: key for key, own in stages.items() for stage in own}
    tasks = {
        key: Task(
            sum({misses[one].key: misses[one].seconds for one in own}.values()),
            frozenset({task_of[d] for one in own for d in misses[one].dependencies} - {key}),
            misses[own[0]].group.root.labels.get(FLAVOR, ""),
        )
        for key, own in stages.items()
    }
    order = TopologicalSorter({key: sorted(task.dependencies) for key, task in tasks.items()})
    return {key: tasks[key] for key in order.static_order()}, stages


def _with_platforms(stages: Sequence[Stage]) -> list[Stage]:
    return [
        (project, one) for project, node in stages for one in project.platforms_of(node).values()
    ]


def _shareable(misses: Mapping[Stage, _Miss]) -> dict[Stage, _Miss]:
    """The misses, less those that each job must make for itself.

    A private build arg keeps a stage out of the store. And one that only copies sources takes no
    time, but would tie all flavors to one runner.
    """
    private, only_copied = set[Stage](), set[Stage]()
    for stage, miss in misses.items():
        nodes = miss.group.nodes
        if any(node.private_args for node in nodes) or private.intersection(miss.dependencies):
            private.add(stage)
        elif all(node.files_only for node in nodes) and only_copied.issuperset(miss.dependencies):
            only_copied.add(stage)
    return {
        stage: replace(miss, dependencies=[d for d in miss.dependencies if d not in only_copied])
        for stage, miss in misses.items()
        if stage not in private and stage not in only_copied
    }


def _inseparable(misses: Mapping[Stage, _Miss]) -> list[list[Stage]]:
    """The misses in sets that need one runner each: they share work, or wait for each other."""
    by_work: dict[str, list[Stage]] = {}
    for stage, miss in misses.items():
        for work in miss.work:
            by_work.setdefault(work, []).append(stage)
    reached: dict[Stage, set[Stage]] = {}
    for stage in misses:
        seen, pending = reached.setdefault(stage, {stage}), [stage]
        while pending:
            miss = misses[pending.pop()]
            new = set(miss.dependencies).union(*(by_work[work] for work in miss.work)) - seen
            seen |= new
            pending += new
    found: dict[frozenset[Stage], list[Stage]] = {}
    for stage, others in reached.items():  # Those that reach each other reach the same.
        found.setdefault(frozenset(others), []).append(stage)
    return list(found.values())


def _misses(session: Session, wanted: Sequence[Stage]) -> dict[Stage, _Miss]:
    """Each after its dependencies. What a stored stage was built from is not needed."""
    nodes: dict[Project, list[str]] = {}
    for project, node in _with_platforms(wanted):
        nodes.setdefault(project, []).append(node)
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
        keys = {node.name: facts[Ref("stage", node.name)].key for node in group.nodes}
        run_keys = frozenset(keys[node.name] for node in group.nodes if has_run(node))
        yield (project, name), _Miss(group, keys[name], seconds, run_keys, base, built)


def _stage_of(joined: Joined[Project], project: Project, ref: Ref) -> Stage:
    owner, node = project.follow(ref) if ref.kind == "link" else (project, ref.name)
    return joined.projects[owner.name], node


def _in_store(session: Session, results: Mapping[Stage, Result]) -> set[Stage]:
    with session.sharing() as shared, ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        if shared:
            images = pool.map(shared.image, [result.identity for result in results.values()])
            return {stage for stage, image in zip(results, images) if image}
    return set()
