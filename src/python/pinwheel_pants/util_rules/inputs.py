"""The targets behind a Dockerfile's `inputs`, and whether a change can reach their outputs."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from pants.engine.addresses import Address
from pants.engine.target import SourcesField, Target

from pinwheel.graph.nodes import Node
from pinwheel.sources.context.contexts import awaited
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject
from pinwheel_pants.util_rules import project_loading, projects
from pinwheel_pants.util_rules.past import Past, changed_sources, declarations, read, redeclared

_OURS = (*types.GENERATORS, *types.NODES, types.SourcePin, types.WheelIndex, types.OuterFiles)
# What Pants calls the owner of a requirements.txt, and of a lock file.
_RESOLVED_FROM = ("_generator_sources_helper", "_lockfile")


async def named(project: PantsProject, name: str) -> Sequence[Target]:
    (owner,) = await bridge.targets([project.address])
    found = await projects.resolve(owner, "inputs", project.inputs[name], (Target,))
    return await bridge.expanded_targets(target.address for target in found)


def _value(target: Target, alias: str) -> Any:
    """The value of a field whose backend may be off."""
    return next((target[kind].value for kind in target.field_types if kind.alias == alias), None)


async def _tools(targets: Iterable[Target]) -> list[Address]:
    """The tools of `adhoc_tool` targets, which Pants does not count among their dependencies."""
    found: list[Target] = []
    for target in targets:
        if spec := _value(target, "runnable"):
            found += await projects.resolve(target, "runnable", [spec], (Target,))
    return [tool.address for tool in found]


async def closure(project: PantsProject, name: str) -> list[Target]:
    found: dict[Address, Target] = {}
    roots = [target.address for target in await named(project, name)]
    while roots:
        more = (await bridge.all_behind(roots)).closure
        found.update((target.address, target) for target in more)
        roots = [tool for tool in await _tools(more) if tool not in found]
    for target in found.values():
        # `impact` could not follow a pin through another backend, and a build could be a cycle.
        if isinstance(target, _OURS):
            (owner,) = await bridge.targets([project.address])
            cause = f"the input {name} rests on {target.address}, which is Pinwheel's own."
            raise project_loading.bad_field(owner, cause, "make it a stage of this Dockerfile.")
    return list(found.values())


async def read_by(project: PantsProject, node: Node) -> list[Address]:
    """A stage's dependencies. To look further down than this could be a cycle."""
    folders = {ref.name for ref in node.inputs if ref.kind == "folder"}
    names = [name for name in project.inputs if awaited(name) in folders]
    targets = [target for name in names for target in await named(project, name)]
    return [*(target.address for target in targets), *await _tools(targets)]


async def changed(targets: Sequence[Target], past: Past) -> list[str]:
    """The files whose change can reach an input. Its old output cannot be made to compare."""
    files = await changed_sources(targets, past)
    for target in targets:
        globs = _value(target, "workspace_invalidation_sources") or ()
        paths = (posixpath.normpath(posixpath.join(target.address.spec_path, g)) for g in globs)
        files += past.matching(list(paths))
    return sorted({*files, *await _settings(past), *await _inference(targets, past)})


async def _settings(past: Past) -> list[str]:
    """Changes to other backends' options and targets, and to the files that they name."""
    config = await read(past.config_files, None)
    found = past.matching(past.config_files)
    found += [p for p in past.changed if any(os.fsencode(p) in text for text in config.values())]
    ours = {kind.alias for kind in _OURS}
    for path in past.matching([f"**/{name}" for name in (await bridge.build_files()).patterns]):
        folder = posixpath.dirname(path)
        sides = filter(None, await declarations(folder, past))
        names = {n for side in sides for n, one in side.targets.items() if one.kind not in ours}
        for name in sorted(names):
            if await redeclared(Address(folder, target_name=name), past):
                found.append(path)
    inside = [path for path in past.changed if path.isprintable() and not path.startswith("../")]
    owners = await bridge.targets(await bridge.owners(inside))
    return found + await changed_sources([t for t in owners if t.alias in _RESOLVED_FROM], past)


async def _inference(targets: Sequence[Target], past: Past) -> list[str]:
    """Changes that can have taken a dependency away: a file that went, or one that rivals it."""
    globs = (glob for t in targets for glob in bridge.source_globs(t.get(SourcesField))[0])
    suffixes = {posixpath.splitext(glob)[1] for glob in globs}
    return [
        path
        for path in past.changed
        if not (past.root / path).exists()
        or (not past.tree.is_file(past.root / path) and posixpath.splitext(path)[1] in suffixes)
    ]
