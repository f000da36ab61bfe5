"""The changes of a set of targets, as one report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pants.engine.addresses import Address
from pants.engine.target import Target

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.execute.calls import job
from pinwheel.execute.costs import past_costs_in_haste
from pinwheel.graph.forecast import Forecast, forecast, rebuilt
from pinwheel.graph.report import Entry, Kind, Report, kind_of
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project, Run
from pinwheel_pants.util_rules import changes, projects, retired, scheduling
from pinwheel_pants.util_rules.changes import Compared, Question
from pinwheel_pants.util_rules.jobs import in_pants

_KINDS: dict[type[Target], Kind] = {
    types.ReleaseImage: "image",
    types.KernelWheel: "wheel",
    types.ImageTest: "test",
}


def _family(target: Target) -> tuple[str, str]:
    head, mark, name = target.address.spec.partition("#")
    if isinstance(target, types.DockerfileStage):
        stage, _, variant = name.partition("/")
        return f"{head}{mark}{stage}", variant
    return head, name


async def _forecast(
    run: Run, project: Project, nodes: Mapping[str, bool], compared: Compared
) -> tuple[Forecast, dict[str, float]]:
    """With the time of each stage, by its address."""
    needed = {need for name in nodes for need in project.plan.nodes[name].needs}
    released = (project.platforms_of(name) for name, is_released in nodes.items() if is_released)
    images = [name for platforms in released for name in platforms.values()]
    units = project.units.closure([*images, *(nodes.keys() - needed)])
    units = [unit for unit in units if not unit.root.platforms]
    changed = compared.comparison.changes
    look_up = job("", past_costs_in_haste, rebuilt(units, changed))
    # Only the scheduler has the environment in which a registry's login works.
    past = await scheduling.result(run, look_up) if run.settings.shared else in_pants(run, look_up)
    times = {project.address_of(name).spec: cost.seconds for name, cost in past.items()}
    return forecast(units, images, changed, past), times


async def report(
    question: Question, wanted: Sequence[Target], store: Store, run: Run | None = None
) -> tuple[Report, list[Compared]]:
    """With a `run`, the expected costs come from the shared store too."""
    compared: dict[Address, Compared] = {}
    stages: dict[Project, dict[str, bool]] = {}  # Each node, and whether it is released.
    ranked: list[tuple[tuple[object, ...], Entry]] = []
    jobs: dict[tuple[str, str], list[str]] = {}
    notes: dict[str, None] = {}
    for target in (target for target in wanted if isinstance(target, types.NODES)):
        stage = await projects.stage_under(target)
        project, node = await projects.project_of(stage), stage.generated_name or ""
        if project.address not in compared:
            compared[project.address] = await changes.compare(question, project)
        change = await changes.change_of(question, target, compared[project.address])
        own = stages.setdefault(project, {})
        own[node] = own.get(node, False) or isinstance(target, types.ReleaseImage)
        seconds, kind, key = None, _KINDS.get(type(target), "copy"), ""
        if isinstance(target, types.DockerfileStage):
            kind = kind_of(project.plan.nodes[node])
            key = compared[project.address].comparison.key_of(node)
            history = History(store, question.root / project.recipe.dockerfile.path)
            seconds = history.seconds(node) if change else None
            notes.update(dict.fromkeys(compared[project.address].comparison.notes([node])))
        elif change:
            is_test = isinstance(target, types.ImageTest)
            built = await projects.image_of(target) if is_test else target
            cell = (built.get(types.FlavorField).value, built.get(types.ArchField).value)
            jobs.setdefault((cell[0] or "", cell[1] or ""), []).append(target.address.spec)
        rank = [isinstance(target, one) for one in types.NODES].index(True)
        family, variant = _family(target)
        entry = Entry(family, variant, {"address": target.address.spec}, change, seconds, kind, key)
        ranked.append(((rank, project.address, project.order[node], target.address), entry))

    for pin in (target.address for target in wanted if isinstance(target, types.SourcePin)):
        of_pin = (c.comparison.of_pin_in(pin.spec_path) for c in compared.values())
        entry = Entry(
            pin.spec, "", {"address": pin.spec}, next(filter(None, of_pin), None), kind="pin"
        )
        ranked.append(((-1, pin), entry))

    matrix = [
        {"flavor": flavor, "arch": arch, "addresses": " ".join(sorted(addresses))}
        for (flavor, arch), addresses in sorted(jobs.items())
    ]
    entries = [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
    removed = await retired.removals(await retired.generators_of(wanted), compared)
    expected, times = Forecast(), dict[str, float]()
    for project, nodes in stages.items():
        if run:
            found, own_times = await _forecast(run, project, nodes, compared[project.address])
            expected = expected.beside(found)
            times.update(own_times)
    entries = [replace(e, seconds=times.get(e.fields["address"], e.seconds)) for e in entries]
    whole = Report(entries, matrix, sorted(notes), removed, forecast=expected)
    return whole, list(compared.values())
