"""A project beside itself under other build args, or at another revision."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pants.engine.addresses import Address
from pants.engine.target import (
    InvalidFieldException,
    InvalidTargetException,
)
from pants.engine.unions import UnionMembership

from pinwheel.commands import bump
from pinwheel.commands.impact import Compared
from pinwheel.errors import InputError
from pinwheel.graph.comparison import Comparison, Keyed
from pinwheel.graph.keys import Files
from pinwheel.settings.build import Settings
from pinwheel.sources.context.contexts import Contexts, awaited
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace import build_spec, image_dependencies, preflight
from pinwheel.workspace.image_dependencies import DeclaredImage
from pinwheel.workspace.joined import Joined
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject
from pinwheel_pants.util_rules import inputs, project_loading, repository_projects
from pinwheel_pants.util_rules.past import Past, declarations, redeclared

_Changed = Mapping[str, Sequence[str]]  # By input, the files whose change can reach it.


@dataclass(frozen=True)
class Question:
    root: Path
    settings: Settings
    unions: UnionMembership
    new_values: Mapping[str, str]
    past: Past | None = None
    sweeping: str = ""  # Why everything counts as changed, if it does.
    moves: bump.Moves | None = None


async def _past_project(
    question: Question, past: Past, project: PantsProject
) -> PantsProject | str:
    (target,) = await bridge.targets([project.address])
    how = await redeclared(project.address, past)
    if how and (how.old_fields is None or project.address.parameters):
        return how.cause
    if how and how.old_fields is not None:
        try:
            fields = {name: value for name, value in how.old_fields.items() if name != "name"}
            target = types.DockerfileStages(fields, project.address, question.unions)
        except (InvalidFieldException, InvalidTargetException):
            return how.cause
    return await project_loading.load_project(target, question.settings, past)


async def _past_images(question: Question, past: Past) -> list[DeclaredImage]:
    """Today's, but for those of the BUILD files that have changed."""
    images = list((await bridge.all_projects()).images)
    patterns = [f"**/{name}" for name in (await bridge.build_files()).patterns]
    for folder in {posixpath.dirname(path) for path in past.matching(patterns)}:
        if old := (await declarations(folder, past))[0]:
            images = [one for one in images if one.address.partition(":")[0] != (folder or "//")]
            for name, target in old.targets.items():
                if target.kind in (types.ReleaseImage.alias, types.ReleaseImages.alias):
                    address = Address(folder, target_name=name)
                    images += repository_projects.images_of(address, target, question.settings)
    return images


class _NotLoaded(Exception):
    """Names a project that linking needs, which cannot wait for a rule itself."""


async def _past_with_dependencies(
    question: Question, past: Past, project: PantsProject
) -> PantsProject | str:
    before = await _past_project(question, past, project)
    if isinstance(before, str):
        return before
    read = (ref for node in before.plan.nodes.values() for ref in node.stage.inputs)
    if not any(map(preflight.is_floating, read)):
        return before
    now, loaded = (await bridge.all_projects()).projects, {project.name: before}
    for other in (one for one in now.values() if one.spec.bake and one.name not in loaded):
        with suppress(InputError):  # For their old tags. A target that is new had none.
            if not isinstance(old := await _past_project(question, past, other), str):
                loaded[other.name] = old
    images = repository_projects.with_bake_tags(await _past_images(question, past), loaded.values())

    def load(name: str) -> PantsProject:
        if name not in loaded:
            raise _NotLoaded(name)
        return loaded[name]

    while True:
        try:
            return image_dependencies.linked([project.name], images, load)[project.name]
        except _NotLoaded as missing:
            (name,) = missing.args
        old = (
            await _past_project(question, past, now[name]) if name in now else "its target is gone"
        )
        if isinstance(old, str):
            return f"it may rest on {name}, and {old}"
        loaded[name] = old


def _keyed(
    project: PantsProject,
    root: Path,
    changed: Mapping[str, _Changed],
    state: str,
    view: View = DISK,
) -> Keyed:
    """Keys a project as it is, or as it was.

    `changed` is by project. Entries stand in for the files of each input, which are not made.
    """

    def files_of(one: PantsProject) -> Files:
        files = Contexts.of(root, one.plan.dockerfile, one.context, view)
        entries = _stand_ins(one, changed.get(one.name, {}), state)
        stand_ins = {awaited(name): own for name, own in entries.items()}
        return lambda read: stand_ins.get(read.folder or "") or files(read)

    if not project.spec.links:
        return Keyed.of(project.plan, files_of(project))
    joined = Joined({project: list(project.plan.nodes)}, project)
    return joined.keyed(project.plan.roots, files_of)


def _stand_ins(project: PantsProject, changed: _Changed, state: str) -> dict[str, dict[str, str]]:
    return {
        name: {
            **{f"(output of {spec})": "made" for spec in specs},
            **{f"(made from {file})": state for file in changed.get(name, ())},
        }
        for name, specs in project.inputs.items()
    }


def _edited(question: Question, project: PantsProject) -> PantsProject:
    project = bump.after(question.moves, project) if question.moves else project
    return project.replanned(project.spec, question.new_values)


async def compare(question: Question, project: PantsProject) -> Compared:
    root, past = question.root, question.past
    changed: dict[str, dict[str, list[str]]] = {}
    for one in project.with_linked(project.plan.nodes):
        for name in one.inputs:
            targets = await inputs.closure(one, name)
            files = await inputs.changed(targets, past) if past else []
            changed.setdefault(one.name, {})[name] = files
    new = _keyed(
        image_dependencies.changed(project, partial(_edited, question)), root, changed, "new"
    )
    if past is None and question.sweeping:
        return Compared(project, None, Comparison(question.sweeping, new))
    if past is None:
        return Compared(project, project, Comparison(_keyed(project, root, changed, "new"), new))
    try:
        before = question.sweeping or await _past_with_dependencies(question, past, project)
        if isinstance(before, str):
            return Compared(project, None, Comparison(before, new))
        old = _keyed(before, root, changed, "old", past.tree)
        return Compared(project, before, Comparison(old, new))
    except InputError as error:
        return Compared(project, None, Comparison(build_spec.unplanned(past.revision, error), new))
