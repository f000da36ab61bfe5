"""How each of our targets differs under other build args, or from another revision."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pants.engine.addresses import Address
from pants.engine.target import (
    InvalidFieldException,
    InvalidTargetException,
    Target,
)
from pants.engine.unions import UnionMembership

from pinwheel.commands import locking
from pinwheel.context.contexts import Contexts, awaited
from pinwheel.context.view import DISK, View
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.execute import pytest_inputs
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.impact import Change
from pinwheel.graph.keys import Files
from pinwheel.graph.nodes import ARCH, FLAVOR, Pin
from pinwheel.project import links, preflight, recipe
from pinwheel.project.joined import Joined
from pinwheel.project.links import DeclaredImage
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Project
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import family, inputs, projects
from pinwheel_pants.util_rules.past import Past, changed_sources, declarations, redeclared

_Changed = Mapping[str, Sequence[str]]  # By input, the files whose change can reach it.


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


async def _past_images(question: Question, past: Past) -> list[DeclaredImage]:
    """Today's, but for those of the BUILD files that have changed."""
    images = list((await bridge.family()).images)
    patterns = [f"**/{name}" for name in (await bridge.build_files()).patterns]
    for folder in {posixpath.dirname(path) for path in past.matching(patterns)}:
        if old := (await declarations(folder, past))[0]:
            images = [one for one in images if one.address.partition(":")[0] != (folder or "//")]
            for name, (kind, fields) in old.targets.items():
                if kind in (types.ReleaseImage.alias, types.ReleaseImages.alias):
                    address = Address(folder, target_name=name)
                    images += family.images_of(address, fields, question.options)
    return images


class _NotLoaded(Exception):
    """Names a project that linking needs, which cannot wait for a rule itself."""


async def _past_family(question: Question, past: Past, project: Project) -> Project | str:
    before = await _past_project(question, past, project)
    if isinstance(before, str):
        return before
    read = (ref for node in before.plan.nodes.values() for ref in node.stage.inputs)
    if not any(map(preflight.is_floating, read)):
        return before
    now, loaded = (await bridge.family()).projects, {project.name: before}
    for other in (one for one in now.values() if one.recipe.bake and one.name not in loaded):
        with suppress(InputError):  # For their old tags. A target that is new had none.
            if not isinstance(old := await _past_project(question, past, other), str):
                loaded[other.name] = old
    images = family.with_bake_tags(await _past_images(question, past), loaded.values())

    def load(name: str) -> Project:
        if name not in loaded:
            raise _NotLoaded(name)
        return loaded[name]

    while True:
        try:
            return links.linked([project.name], images, load)[project.name]
        except _NotLoaded as missing:
            (name,) = missing.args
        old = (
            await _past_project(question, past, now[name]) if name in now else "its target is gone"
        )
        if isinstance(old, str):
            return f"it may rest on {name}, and {old}"
        loaded[name] = old


def _keyed(
    project: Project, root: Path, changed: Mapping[str, _Changed], state: str, view: View = DISK
) -> Keyed:
    """`changed` is by project. Entries stand in for the files of each input, which are not made."""

    def files_of(one: Project) -> Files:
        files = Contexts.of(root, one.plan.dockerfile, one.context, view)
        entries = _stand_ins(one, changed.get(one.name, {}), state)
        stand_ins = {awaited(name): own for name, own in entries.items()}
        return lambda read: stand_ins.get(read.folder or "") or files(read)

    if not project.recipe.links:
        return Keyed.of(project.plan, files_of(project))
    joined = Joined({project: list(project.plan.nodes)}, project)
    return joined.keyed(project.plan.roots, files_of)


def _stand_ins(project: Project, changed: _Changed, state: str) -> dict[str, dict[str, str]]:
    return {
        name: {
            **{f"(output of {spec})": "made" for spec in specs},
            **{f"(made from {file})": state for file in changed.get(name, ())},
        }
        for name, specs in project.inputs.items()
    }


def _edited(question: Question, project: Project) -> Project:
    edited = locking.with_files(project.recipe, question.new_files, project.recipe.lock)
    edited = edited.with_pin(question.new_pin) if question.new_pin else edited
    return project.replanned(edited, question.new_values)


async def compare(question: Question, project: Project) -> Compared:
    root, past = question.root, question.past
    changed: dict[str, dict[str, list[str]]] = {}
    for one in project.with_linked(project.plan.nodes):
        for name in one.inputs:
            targets = await inputs.closure(one, name)
            files = await inputs.changed(targets, past) if past else []
            changed.setdefault(one.name, {})[name] = files
    new = _keyed(links.changed(project, partial(_edited, question)), root, changed, "new")
    if past is None:
        return Compared(project, project, Comparison(_keyed(project, root, changed, "new"), new))
    try:
        before = question.sweeping or await _past_family(question, past, project)
        if isinstance(before, str):
            return Compared(project, None, Comparison(before, new))
        old = _keyed(before, root, changed, "old", past.tree)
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
    files = await changed_sources(targets, past)
    if (source := test[types.ImageTestSourceField]).value:
        files += pytest_inputs.inputs_among(past.root, source.file_path, past.changed)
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
