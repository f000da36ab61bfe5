"""The graph of a run: an action for each stored stage of each Dockerfile, and the edges to others.

`stage_result` is the way in. A stage's action gets the results of its dependencies, and hands them
to `stage_cache.build_stage`, which keys the stage by them and builds it on a cache miss.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial

from pinwheel.dockerfile.platforms import main_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.execute import (
    bases,
    compiler_caches,
    costs,
    dockerfile_checks,
    lock_policy,
    locked_stages,
    package_lists,
    pin_trees,
    stage_cache,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.input_actions import FetchPin, GetBase
from pinwheel.execute.mount_refills import UnfilledMountError
from pinwheel.execute.results import Missing, Result, as_base
from pinwheel.execute.run_graph import Graph, QueryCache
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.execute.side_actions import BuildWave, CheckDockerfile, PrepareImage
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.packages.requests import Request
from pinwheel.workspace.project import Project


def stage_result(scheduler: Scheduler, project: Project, node: str, local: bool = False) -> Result:
    """A stage's image, once it is built and saved. With `local`, it is in this machine's engine."""
    graph = _checked(scheduler, project, node)
    whole = _whole(graph, node, local)
    action = whole if local else SaveStage(whole)
    return _loaded(scheduler, graph, node, scheduler.result(action))


def store_stage(scheduler: Scheduler, project: Project, node: str) -> None:
    """Builds and saves as much of a stage as other stages read."""
    scheduler.result(SaveStage(BuildStage(_checked(scheduler, project, node), node)))


def unsaved_result(scheduler: Scheduler, project: Project, node: str) -> Result:
    """A stage's image as soon as it is built. `stage_result` must follow before the run ends."""
    graph = _checked(scheduler, project, node)
    saving = SaveStage(_whole(graph, node))
    scheduler.start(saving)
    try:
        return _loaded(scheduler, graph, node, scheduler.result(saving.build))
    except PinwheelError:
        scheduler.results(saving.dependencies(scheduler))  # What was built is still shared.
        raise


def local_result(scheduler: Scheduler, project: Project, node: str) -> Result:
    """A stage's image, built wherever is best and then brought to this machine's engine."""
    result = stage_result(scheduler, project, node)
    return stage_result(scheduler, project, node, local=True) if result.place else result


def dependency_results(
    scheduler: Scheduler, project: Project, group: StageGroup, local: Collection[Ref] = ()
) -> dict[Ref, Result]:
    """What a group is built from. Those that are named in `local` are in this machine's engine."""
    graph = scheduler.result(QueryCache(project))
    wanted = _dependencies(graph, group, local)
    scheduler.results(_saving(scheduler, project, group.dependencies))
    return dict(zip(wanted, scheduler.results(wanted.values())))


def requests_of(
    scheduler: Scheduler,
    project: Project,
    group: StageGroup,
    node: Node,
    dependencies: Mapping[Ref, Result],
    reads_inputs: bool = True,
) -> list[Request]:
    """What each networked step of a node of the group asks for."""
    from pinwheel.execute import stage_requests  # Slow to import.

    graph = scheduler.result(QueryCache(project))

    def result_of(reader: Node, ref: Ref) -> Result:
        if ref in dependencies:
            return dependencies[ref]
        its_own = _dependencies(graph, project.groups.of(reader.name))
        return scheduler.result(its_own.get(ref) or BuildStage(graph, ref.name))

    base = dependencies.get(base_of(group, node)[0])
    with scheduler.session(f"Reading what {node.name} asks for") as session:
        return stage_requests.requests_of(
            session, project, node, base, result_of if reads_inputs else None
        )


def after_refills(
    scheduler: Scheduler, project: Project, error: UnfilledMountError, options: BuildOptions
) -> BuildOptions:
    """Runs the stages that fill a build's cache mounts, and gives the options of its second try."""
    graph, ids = scheduler.result(QueryCache(project)), error.cache_ids
    for node in (node for node in project.plan.nodes if node in error.fillers):  # In order.
        scheduler.result(RefillMounts(graph, node, tuple(sorted(ids.items())), error.builder))
    return replace(options, checks_mounts=False, refilled_ids=ids, refilled_on=error.builder)


def removed(name: str) -> BuildError:
    return BuildError(f"the image of {name} was removed during the run.", "run again.")


def _planned(scheduler: Scheduler, project: Project, node: str) -> Graph:
    graph = scheduler.result(QueryCache(project))
    graph.waves.plan(node)
    return graph


def _checked(scheduler: Scheduler, project: Project, node: str) -> Graph:
    graph = _planned(scheduler, project, node)
    if dockerfile_checks.are_errors(project, node):
        scheduler.result(CheckDockerfile(graph, node, partial(_dependencies, graph)))
    return graph


def _loaded(scheduler: Scheduler, graph: Graph, node: str, result: Result) -> Result:
    """A result whose image exists.

    Only dependents can use a component that the engine does not have.
    """
    if not result.is_unloaded:
        return result
    with scheduler.session(f"Loading {node}") as session:
        loaded = stage_cache.pull_result(session, result)
    return loaded or scheduler.result(_whole(graph, node, local=True))


def _dependencies(
    graph: Graph,
    group: StageGroup,
    local: Collection[Ref] = (),
    replaced: frozenset[str] = frozenset(),
) -> dict[Ref, Action[Result]]:
    """The edges of the graph: the action for each thing that a group is built from."""
    named_bases, pins = bases.bases_of(group), pin_trees.pins_of(group)
    found: dict[Ref, Action[Result]] = {}
    for ref in stage_cache.dependencies_of(group):
        if ref in pins:
            found[ref] = FetchPin(graph, ref, pins[ref], again=ref in local)
        elif ref in named_bases:
            found[ref] = GetBase(graph, ref, named_bases[ref], ref in local)
        elif ref.kind == "link":
            other, node = graph.project.follow(ref)
            found[ref] = LinkedImage(other, node, ref in local)
        else:
            found[ref] = BuildStage(graph, ref.name, ref in local, _behind(graph, ref, replaced))
    return found


def _behind(graph: Graph, ref: Ref, stages: frozenset[str]) -> frozenset[str]:
    """The stages, among those given, that a reference is or is made from."""
    nodes = graph.project.plan.closure([ref.name]) if stages else ()
    return stages.intersection(node.name for node in nodes)


def _whole(graph: Graph, node: str, local: bool = False) -> BuildStage:
    """The action for a stage's own image, where `_dependencies` takes a partial one too."""
    return BuildStage(graph, node, local, in_full=bool(graph.project.groups.of(node).copied_paths))


@dataclass(frozen=True)
class LinkedImage(Action[Result]):
    """An image of another Dockerfile, as a base."""

    project: Project
    node: str
    local: bool = False

    def run(self, scheduler: Scheduler) -> Result:
        graph = _checked(scheduler, self.project, self.node)
        return as_base(scheduler.result(_whole(graph, self.node, self.local)))


@dataclass(frozen=True)
class BuildStage(Action[Result]):
    """Builds one stored stage, or finds it in the cache. `SaveStage` shares it."""

    graph: Graph
    node: str
    local: bool = False  # The image must be in this machine's engine.
    # Stages behind it that have come out anew, so that the cache query's answer no longer holds.
    replaced: frozenset[str] = frozenset()
    in_full: bool = False  # What other stages copy from it is not enough.

    @property
    def ref(self) -> Ref:
        return Ref("stage", self.node)

    def run(self, scheduler: Scheduler) -> Result:
        if platforms := self.graph.project.plan.nodes[self.node].platforms:
            return self._of_main_platform(scheduler, platforms)
        result = self._found_by_query(scheduler) or self._build(scheduler)
        if self.local or self.replaced:  # Nobody else knows of these second tries.
            result = _saved(scheduler, self.graph, self.node, result)
        if result.is_partial:
            self.graph.partial_results[self.ref] = result
        elif not self.in_full:
            self.graph.partial_results.pop(self.ref, None)
        return self.graph.reported(scheduler, self.ref, result)

    def _of_main_platform(self, scheduler: Scheduler, platforms: Mapping[str, str]) -> Result:
        """An index is only made in a registry, so it stands for its main platform here."""
        main = platforms[main_platform(platforms)]
        others = (_whole(self.graph, node) for node in platforms.values() if node != main)
        result, *_ = scheduler.results([_whole(self.graph, main, self.local), *others])
        return replace(result, seconds=None)

    def _found_by_query(self, scheduler: Scheduler) -> Result | None:
        result = None if self.replaced else self.graph.query.cached.get(self.ref)
        if result and result.is_partial and self.in_full:
            return None
        if not (result and self.local):
            return result
        if not (result.place or result.is_unloaded):  # The engine has lost it since.
            return None
        # Building would ask for every dependency first, and so fetch each pin.
        with scheduler.job(f"Pulling {self.graph.project.label(self.ref)}") as session:
            return stage_cache.pull_result(session, result)

    def _build(self, scheduler: Scheduler) -> Result:
        graph, project = self.graph, self.graph.project
        group, log = project.groups.of(self.node), graph.log_name(self.ref)
        group = group.in_full() if self.in_full else group
        priority = graph.query.priorities.get(self.node, 0)
        options = BuildOptions(
            self.local, priority, defers_sharing=True, log=log, checks_mounts=True
        )
        lost: tuple[Ref, ...] = ()
        prepare = PrepareImage(graph, self.node, partial(_dependencies, graph))
        preparing = [] if self.replaced else [scheduler.start(prepare)]
        for _ in range(2):
            dependencies = self._dependencies_that_agree(scheduler, group, lost)
            if not (options.local or self.replaced) and (
                result := self._of_wave(scheduler, dependencies)
            ):
                return replace(result, replaced=self._replaced_in(result, dependencies))
            self._check_locks(scheduler, group, dependencies)
            wait(preparing)
            built = self._in_job(scheduler, group, dependencies, options)
            if isinstance(built, Result):
                return replace(built, replaced=self._replaced_in(built, dependencies))
            # The shared store or the engine lost a dependency, so get that here and try again.
            lost, options = built.dependencies, replace(options, local=True)
        raise removed(lost[0].name)

    def _check_locks(
        self, scheduler: Scheduler, group: StageGroup, dependencies: Mapping[Ref, Result]
    ) -> None:
        """Only now, since what a step asks for can be in a file that another stage has made."""
        for node in group.nodes:
            if (lock := node.lock) and not lock.requests:
                asked = requests_of(
                    scheduler, self.graph.project, group, node, dependencies, bool(lock.steps)
                )
                lock_policy.require_same_requests(node, lock.steps, asked, group.dockerfile)

    def _in_job(
        self,
        scheduler: Scheduler,
        group: StageGroup,
        dependencies: Mapping[Ref, Result],
        options: BuildOptions,
    ) -> Result | Missing:
        graph, project = self.graph, self.graph.project
        locked = project.spec.lock.packages.get(self.node)
        description, log = f"Building {project.label(self.ref)}", graph.log(self.ref)
        with scheduler.job(description, log, priority=options.priority) as job:
            try:
                return locked_stages.build_stage(
                    job, group, project.context, dependencies, options, locked
                )
            except UnfilledMountError as error:
                unfilled = error
        options = after_refills(scheduler, project, unfilled, options)
        return self._in_job(scheduler, group, dependencies, options)

    def _of_wave(self, scheduler: Scheduler, dependencies: Mapping[Ref, Result]) -> Result | None:
        """What its wave has given it, if it is in one and was built there from these results."""
        if not (members := self.graph.waves.wave_of(self.node)):
            return None
        nodes = tuple(member.root.name for member in members)
        outcome = scheduler.result(BuildWave(self.graph, nodes, partial(_dependencies, self.graph)))
        if self.node not in outcome.results:
            if outcome.error:
                raise outcome.error
            return None
        given, result = outcome.results[self.node]
        is_same = all(
            given[ref].identity == dependency.identity for ref, dependency in dependencies.items()
        )
        return result if is_same else None

    def _dependencies_that_agree(
        self, scheduler: Scheduler, group: StageGroup, lost: Collection[Ref]
    ) -> dict[Ref, Result]:
        """The results of its dependencies, all made from the same run of each stage.

        A stage that was pruned is built again for one of them, and may then differ. Another,
        which the cache query found under the stage's old result, must then be looked up anew.
        """
        replaced = self.replaced - {self.node}
        while True:
            wanted = _dependencies(self.graph, group, lost, replaced)
            results = dict(zip(wanted, scheduler.results(wanted.values())))
            found = replaced.union(*(result.replaced for result in results.values()))
            if found == replaced:
                return results
            replaced = found

    def _replaced_in(self, result: Result, dependencies: Mapping[Ref, Result]) -> frozenset[str]:
        assumed = self.graph.query.assumed.get(self.node, result.identity)
        own = frozenset([self.node] if assumed != result.identity else [])
        return own.union(*(dependency.replaced for dependency in dependencies.values()))


@dataclass(frozen=True)
class RefillMounts(Action[None]):
    """Runs a stored stage again, for a later one that counts on what it leaves in a cache mount."""

    graph: Graph
    node: str
    cache_ids: tuple[tuple[str, str], ...]
    builder: str  # Empty for this machine's engine.

    def run(self, scheduler: Scheduler) -> None:
        graph, project, ref = self.graph, self.graph.project, Ref("stage", self.node)
        group, log = project.groups.of(self.node), graph.log_name(ref)
        ids = dict(self.cache_ids)
        options = BuildOptions(local=True, log=log, refilled_ids=ids, refilled_on=self.builder)
        lost: tuple[Ref, ...] = ()
        for _ in range(2):
            dependencies = dependency_results(scheduler, project, group, lost)
            description = f"Filling the cache mounts of {project.label(ref)} again"
            with scheduler.job(description, graph.log(ref)) as session:
                missing = stage_cache.refill_mounts(
                    session, group, project.context, dependencies, options
                )
            if missing is None:
                return
            lost = missing.dependencies
        raise removed(lost[0].name)


@dataclass(frozen=True)
class SaveStage(Action[Result]):
    """Builds a stage, and puts it and its compiler caches in the shared store.

    Each stage behind it is pushed as soon as that is built, while its dependents are building.
    """

    build: BuildStage

    def dependencies(self, scheduler: Scheduler) -> list[SaveStage]:
        graph, node = self.build.graph, self.build.node
        if self.build.ref in graph.query.cached:
            return []
        return _saving(scheduler, graph.project, graph.project.groups.of(node).dependencies)

    def run(self, scheduler: Scheduler) -> Result:
        graph, node, built = self.build.graph, self.build.node, scheduler.start(self.build)
        try:  # First, so that a failure of this stage cannot cut their pushes short.
            scheduler.results(self.dependencies(scheduler))
        finally:
            wait([built])
        if graph.project.plan.nodes[node].platforms:
            return built.result()
        return _saved(scheduler, graph, node, built.result())


def _saving(scheduler: Scheduler, project: Project, refs: Iterable[Ref]) -> list[SaveStage]:
    """The actions that save a group's built dependencies, from this Dockerfile or another."""
    found = []
    for ref in (ref for ref in refs if ref.is_built):
        owner, node = project.follow(ref) if ref.kind == "link" else (project, ref.name)
        graph = _planned(scheduler, owner, node)
        found.append(
            SaveStage(_whole(graph, node) if ref.kind == "link" else BuildStage(graph, node))
        )
    return found


def _saved(scheduler: Scheduler, graph: Graph, node: str, result: Result) -> Result:
    ref = Ref("stage", node)
    label, found = graph.project.label(ref), graph.query.cached.get(ref)
    is_shared = found and found.identity == result.identity and result.seconds is None
    if scheduler.settings.shared_store_write and not is_shared:
        group = graph.project.groups.of(node)
        with scheduler.job(f"Sharing {label}", is_shown=False, kind="upload") as session:
            if group.is_open or not group.root.files_only:
                package_lists.share_with_packages(session, result)
            else:
                stage_cache.share_result(session, result)
            costs.share(session, costs.time_key(group))
    if result.compiler_caches:
        # It takes no slot, or the stage's dependents would wait for it.
        with scheduler.session(f"Saving the compiler cache of {label}") as session:
            compiler_caches.save(session, result.compiler_caches)
    return replace(result, compiler_caches=())
