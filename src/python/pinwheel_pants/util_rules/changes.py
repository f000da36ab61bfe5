"""How each of our targets differs under other build args, or from another revision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pants.engine.target import (
    InvalidFieldException,
    InvalidTargetException,
    Target,
)
from pants.engine.unions import UnionMembership

from pinwheel.builds.image_tests import conftests_of
from pinwheel.commands import locking
from pinwheel.context.contexts import Contexts, awaited
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.impact import Change
from pinwheel.graph.keys import Files
from pinwheel.graph.nodes import ARCH, FLAVOR, Pin, Plan
from pinwheel.project import recipe
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import inputs, projects
from pinwheel_pants.util_rules.past import Past, changed_sources, redeclared


@dataclass(frozen=True)
class Question:
    root: Path
    options: Pinwheel
    unions: UnionMembership
    new_values: Mapping[str, str]
    new_pin: Pin | None = None
    past: Past | None = None
    sweeping: str = ""  # Why everything counts as changed, if it does.
    new_files: Mapping[str, bytes] = field(default_factory=dict)  # Of pins and flavors.


@dataclass(frozen=True)
class Compared:
    project: Project
    before: Project | None
    comparison: Comparison


async def _past_project(question: Question, past: Past, project: Project) -> Project | str:
    (target,) = await bridge.targets([project.address])
    how = await redeclared(project.address, past)
    if how and (how.old_fields is None or project.address.parameters):
        return how.cause
    if how and how.old_fields is not None:
        try:
            target = types.DockerfileStages(how.old_fields, project.address, question.unions)
        except (InvalidFieldException, InvalidTargetException):
            return how.cause
    return await projects.load_project(target, question.options, past)


def _keyed(plan: Plan, files: Files, inputs: Mapping[str, Mapping[str, str]]) -> Keyed:
    """`inputs` holds entries that stand in for the files of each input, which are not made."""
    stand_ins = {awaited(name): entries for name, entries in inputs.items()}
    return Keyed.of(plan, lambda read: stand_ins.get(read.folder or "") or files(read))


def _stand_ins(
    project: Project, changed: Mapping[str, Sequence[str]], state: str
) -> dict[str, dict[str, str]]:
    return {
        name: {
            **{f"(output of {spec})": "made" for spec in specs},
            **{f"(made from {file})": state for file in changed.get(name, ())},
        }
        for name, specs in project.inputs.items()
    }


async def compare(question: Question, project: Project) -> Compared:
    path, past = project.recipe.dockerfile.path, question.past
    files = Contexts.of(question.root, path, project.context)
    changed = {}
    for name in project.inputs:
        targets = await inputs.closure(project, name)
        changed[name] = await inputs.changed(targets, past) if past else []
    now = _stand_ins(project, changed, "new")
    edited = locking.with_files(project.recipe, question.new_files, project.recipe.lock)
    edited = edited.with_pin(question.new_pin) if question.new_pin else edited
    new = _keyed(project.replanned(edited, question.new_values).plan, files, now)
    if past is None:
        return Compared(project, project, Comparison(_keyed(project.plan, files, now), new))
    try:
        before = question.sweeping or await _past_project(question, past, project)
        if isinstance(before, str):
            return Compared(project, None, Comparison(before, new))
        files = Contexts.of(question.root, before.recipe.dockerfile.path, before.context, past.tree)
        old = _keyed(before.plan, files, _stand_ins(before, changed, "old"))
        return Compared(project, before, Comparison(old, new))
    except InputError as error:
        return Compared(project, None, Comparison(recipe.unplanned(past.revision, error), new))


async def _of_content(question: Question, target: Target, found: Compared) -> Change | None:
    """For a stage, an image or a wheel."""
    node, own = (await projects.stage_of(target)).generated_name or "", target.address.target_name
    if isinstance(target, types.DockerfileStage):
        return found.comparison.of_node(node)
    naming = [field.alias for field in (*types.NAMING_FIELDS, types.ImageOutputPathField)]
    if question.past and (how := await redeclared(target.address, question.past, *naming)):
        return Change((how.cause,), (own,))
    if not target.address.generated_name:
        change = found.comparison.of_node(node)
        is_last = isinstance(await projects.named_by(target), types.DockerfileStages)
        if is_last and not change and found.before and found.before.last_nodes != [node]:
            return Change(("another stage is now the last",), (own,))
        return change and change.passed_to(own)

    labels = {FLAVOR: target[types.FlavorField].value, ARCH: target.get(types.ArchField).value}
    cell = (node.split("/")[0], {axis: value for axis, value in labels.items() if value})
    root = next(r for r in found.comparison.new.plan.roots if (r.stage, r.labels) == cell)
    if change := found.comparison.of_root(root):
        return change.passed_to(own)
    if isinstance(target, types.KernelWheel) and found.before:
        now = (target[types.LocalVersionField].value, target[types.ArchitecturesField].value or ())
        for old in found.before.recipe.flavors:
            if old.name == labels[FLAVOR] and (old.local, old.wheel_architectures) != now:
                return Change((f"{old.file} gives it another version or other GPUs",), (own,))
    return None


async def _of_test_files(test: Target, past: Past) -> Change | None:
    targets = await projects.beside_image(test)
    for target in targets:
        if how := await redeclared(target.address, past):
            return Change((how.cause,), (target.address.target_name,))
    # A deleted conftest.py has no owner any more.
    files = past.matching(conftests_of(test[types.ImageTestSourceField].file_path))
    files += await changed_sources(targets, past)
    causes = tuple(f"file {file} changed" for file in sorted(set(files))[:5])
    return Change(causes, (test.address.target_name,)) if causes else None


async def change_of(question: Question, target: Target, found: Compared) -> Change | None:
    if isinstance(target, types.DockerfileStage):
        return found.comparison.changes.get(Ref("stage", target.address.generated_name or ""))
    if not isinstance(target, types.ImageTest):
        return await _of_content(question, target, found)
    if change := await _of_content(question, await projects.image_of(target), found):
        return change.passed_to(target.address.target_name)
    return await _of_test_files(target, question.past) if question.past else None
