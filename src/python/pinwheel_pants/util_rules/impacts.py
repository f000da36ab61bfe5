"""The changes of a set of targets, as one report."""

from __future__ import annotations

from collections.abc import Sequence

from pants.engine.addresses import Address
from pants.engine.target import Target

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.graph.report import Entry, Kind, Report, kind_of
from pinwheel_pants import target_types as types
from pinwheel_pants.util_rules import changes, projects, retired
from pinwheel_pants.util_rules.changes import Compared, Question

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


async def report(
    question: Question, wanted: Sequence[Target], store: Store
) -> tuple[Report, list[Compared]]:
    compared: dict[Address, Compared] = {}
    ranked: list[tuple[tuple[object, ...], Entry]] = []
    jobs: dict[tuple[str, str], list[str]] = {}
    notes: dict[str, None] = {}
    for target in (target for target in wanted if isinstance(target, types.NODES)):
        stage = await projects.stage_under(target)
        project, node = await projects.project_of(stage), stage.generated_name or ""
        if project.address not in compared:
            compared[project.address] = await changes.compare(question, project)
        change = await changes.change_of(question, target, compared[project.address])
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
        found = (c.comparison.of_pin_in(pin.spec_path) for c in compared.values())
        entry = Entry(
            pin.spec, "", {"address": pin.spec}, next(filter(None, found), None), kind="pin"
        )
        ranked.append(((-1, pin), entry))

    matrix = [
        {"flavor": flavor, "arch": arch, "addresses": " ".join(sorted(addresses))}
        for (flavor, arch), addresses in sorted(jobs.items())
    ]
    entries = [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
    removed = await retired.removals(await retired.generators_of(wanted), compared)
    return Report(entries, matrix, sorted(notes), removed), list(compared.values())
