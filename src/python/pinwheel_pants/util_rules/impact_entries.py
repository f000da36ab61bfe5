"""The changes of a set of targets, as one report."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pants.engine.target import Target

from pinwheel.commands import impact
from pinwheel.commands.impact import Compared, Edits, Entry, Report
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute.calls import job
from pinwheel.graph.forecast import Forecast
from pinwheel.workspace import targets as library
from pinwheel.workspace.flavors import Cell
from pinwheel.workspace.generators import Generator, TestGenerator
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject, Run
from pinwheel_pants.util_rules import changes, generation, handover, library_targets, projects
from pinwheel_pants.util_rules.changes import Question
from pinwheel_pants.util_rules.jobs import in_pants
from pinwheel_pants.util_rules.past import Past, changed_sources, declarations


async def report(
    question: Question, wanted: Sequence[Target], run: Run, is_for_jobs: bool = False
) -> tuple[Report, list[Compared]]:
    """If it `is_for_jobs`, its jobs are only those of the selected flavors and architectures."""
    stages: dict[PantsProject, set[str]] = {}  # Those that are among the targets.
    needed: dict[PantsProject, set[str]] = {}
    for target in (target for target in wanted if isinstance(target, types.NODES)):
        stage = await projects.stage_under(target)
        project, node = await projects.project_of(stage), stage.generated_name or ""
        needed.setdefault(project, set()).add(node)
        if isinstance(target, types.DockerfileStage):
            stages.setdefault(project, set()).add(node)
    compared = {one.name: await changes.compare(question, one) for one in needed}
    targets, edits = await _targets_and_edits(wanted, question.past)
    changed = impact.TargetChanges(targets, compared, edits)
    of_targets, republished = changed.entries(), changed.republications()

    entries, notes, expected = _pin_entries(wanted, compared), set[str](), Forecast()
    for project in sorted(needed, key=lambda one: one.address):
        comparison = compared[project.name].comparison
        images = [image.node for image in targets.images if image.project is project]
        look_up = job("", impact.forecast_of, project, needed[project], images, comparison.changes)
        # Only the scheduler has the environment in which a registry's login works.
        is_shared = run.settings.shared_store
        own, past = await handover.result(run, look_up) if is_shared else in_pants(run, look_up)
        expected = expected.beside(own)
        nodes = sorted(stages.get(project, ()), key=project.order.__getitem__)
        notes.update(comparison.notes(nodes))
        for node in nodes:
            address, variant = project.address_of(node).spec, node.partition("/")[2]
            entry = Entry(
                base_address=project.address_of(node.partition("/")[0]).spec,
                variant=variant,
                fields={"address": address},
                change=comparison.changes.get(Ref("stage", node)),
                seconds=past.get(node),
                kind=impact.kind_of(project.plan.nodes[node]),
                key=comparison.key_of(node),
            )
            entries.append(entry)

    jobs: dict[tuple[str, str], list[library.Target]] = {}
    for one in (*republished, *(target for target, entry in of_targets.items() if entry.change)):
        if not is_for_jobs or _is_selected(run, one):
            jobs.setdefault((one.flavor, one.arch), []).append(one)
    jobs = dict(sorted(jobs.items()))
    whole = Report(
        entries=[*entries, *of_targets.values()],
        jobs=[
            {"flavor": flavor, "arch": arch, "addresses": " ".join(sorted(t.address for t in own))}
            for (flavor, arch), own in jobs.items()
        ],
        stages_of_jobs=[[(one.project, one.node) for one in own] for own in jobs.values()],
        notes=sorted(notes),
        removed=list(impact.removals(*await _generators(wanted, compared))),
        forecast=expected,
        republished=list(republished.values()),
    )
    return whole, list(compared.values())


def _is_selected(run: Run, target: library.Target) -> bool:
    is_other_cell = Cell(target.flavor, target.arch) in run.other_cells
    return not target.flavor or (
        target.flavor in run.settings.selected_flavors and not is_other_cell
    )


def _pin_entries(wanted: Sequence[Target], compared: Mapping[str, Compared]) -> list[Entry]:
    found = []
    for pin in sorted(target.address for target in wanted if isinstance(target, types.SourcePin)):
        of_pin = (one.comparison.of_pin_in(pin.spec_path) for one in compared.values())
        change = next(filter(None, of_pin), None)
        found.append(Entry(pin.spec, "", {"address": pin.spec}, change, kind="pin"))
    return found


def _in_build_order(target: library.Target) -> tuple[object, ...]:
    assert isinstance(target.project, PantsProject)
    return target.project.address, target.project.order[target.node], target.address


async def _targets_and_edits(
    wanted: Sequence[Target], past: Past | None
) -> tuple[library.Targets, Edits]:
    images = [await library_targets.image(t) for t in wanted if isinstance(t, types.ReleaseImage)]
    wheels = [await library_targets.wheel(t) for t in wanted if isinstance(t, types.KernelWheel)]
    files = [await library_targets.on_node(t) for t in wanted if isinstance(t, types.StageFiles)]
    tests, dependency_files = [], {}
    for target in (target for target in wanted if isinstance(target, types.ImageTest)):
        owners = await projects.beside_image(target) if past else []
        addresses = [one.address.maybe_convert_to_target_generator().spec for one in owners]
        tests.append(replace(await library_targets.test(target), dependencies=addresses))
        if past:
            dependency_files[target.address.spec] = await changed_sources(owners, past)
    targets = library.Targets(
        images=sorted(images, key=_in_build_order),
        wheels=sorted(wheels, key=_in_build_order),
        tests=sorted(tests, key=_in_build_order),
        stage_files=sorted(files, key=_in_build_order),
    )
    if not past:
        return targets, Edits()
    old, new = {}, {}
    for path in past.matching([f"**/{name}" for name in (await bridge.build_files()).patterns]):
        then, now = await declarations(posixpath.dirname(path), past)
        if then and now:
            old.update({one.address: one for one in then.targets.values()})
            new.update({one.address: one for one in now.targets.values()})
    return targets, Edits(past.root, past.changed, old, new, dependency_files)


async def _generators(
    wanted: Sequence[Target], compared: Mapping[str, Compared]
) -> tuple[list[tuple[Generator, Compared]], list[TestGenerator]]:
    """A generator with no flavor left stands for itself among the targets."""
    addresses = {target.address.maybe_convert_to_target_generator() for target in wanted}
    of_flavors, of_tests = [], []
    for target in await bridge.targets(sorted(addresses)):
        if isinstance(target, (types.ReleaseImages, types.KernelWheels)):
            generator, project = await generation.generator_of(target)
            if project.name in compared:
                of_flavors.append((generator, compared[project.name]))
        elif isinstance(target, types.ImageTestsGenerator):
            of_tests.append((await generation.test_generator_of(target))[0])
    return of_flavors, of_tests
