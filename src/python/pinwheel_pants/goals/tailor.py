"""`tailor`: targets for Dockerfiles, bake files and pins that have none."""

from __future__ import annotations

import itertools
import json
import logging
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pants.base.build_root import BuildRoot
from pants.core.goals.tailor import PutativeTarget, PutativeTargets, PutativeTargetsRequest
from pants.engine.addresses import Address
from pants.engine.fs import PathGlobs
from pants.engine.internals.session import RunId
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllUnexpandedTargets, Target
from pants.engine.unions import UnionRule

from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.workspace import adoption, loading
from pinwheel.workspace.bake_files import GLOBS as BAKE_GLOBS
from pinwheel.workspace.bake_files import is_compose_file
from pinwheel.workspace.spec_reader import BuildArguments
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.util_rules import project_loading, projects, stock_docker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TailorRequest(PutativeTargetsRequest):
    pass


def _target(
    kind: type[Target], folder: str, stem: str, file: str, taken: set[Address], **fields: str
) -> PutativeTarget:
    names = (f"{stem}{number or ''}" for number in itertools.count())
    name = next(name for name in names if Address(folder, target_name=name) not in taken)
    taken.add(Address(folder, target_name=name))
    # Pants puts quotes around a value, and escapes nothing.
    values = {key: json.dumps(text, ensure_ascii=False)[1:-1] for key, text in fields.items()}
    # It claims no source, or Pants would add a `sources` field where another target has the file.
    return PutativeTarget(folder, name, kind.alias, [file], (), kwargs={"name": name, **values})


def _for_bake_file(
    root: Path, file: str, read: set[tuple[str, str]], adopted: set[str], taken: set[Address]
) -> list[PutativeTarget]:
    """Proposes targets for a bake file's default group and what that rests on.

    Their Dockerfiles are added to `adopted`.
    """
    folder, source = posixpath.split(file)
    try:
        wanted = loading.load_all(
            BuildArguments(str(root / file), str(root / folder)), as_typed=True
        )
    except InputError as error:
        logger.warning(f"Write the targets for {file} yourself: {error}")
        return []
    every = {one.name: one for one in (*wanted, *wanted[0].others.values())}
    paths = {name: os.path.relpath(one.plan.dockerfile, root) for name, one in every.items()}
    is_begun = any(own == file for own, _ in read)
    if not is_begun and adopted & {*paths.values()}:  # Its Dockerfiles are declared another way.
        return []
    adopted.update(paths.values())
    found = []
    for name, project in (item for item in every.items() if (file, item[0]) not in read):
        fields = {"source": source, "bake_target": name}
        stages = _target(types.DockerfileStages, folder, f"{name}-stages", file, taken, **fields)
        outputs = project.spec.bake.outputs if project.spec.bake else ()
        kind = (
            types.StageFiles if any("type=local" in one for one in outputs) else types.ReleaseImage
        )
        found += [stages, _target(kind, folder, name, file, taken, stage=f":{stages.name}")]
    return found


@rule(desc="Find Dockerfiles and pins without targets")
async def find_putative_targets(
    request: TailorRequest,
    everything: AllUnexpandedTargets,
    settings: Settings,
    root: BuildRoot,
    _: RunId,  # The library reads the disk unwatched, so this must run anew each time.
) -> PutativeTargets:
    if not settings.tailor:
        return PutativeTargets()
    taken = {target.address for target in everything}
    pinned = {t.address.spec_path for t in everything if isinstance(t, types.SourcePin)}
    found = []
    for file in (await bridge.paths(PathGlobs(settings.pins))).files:
        if (folder := posixpath.dirname(file)) in request.dirs and folder not in pinned:
            found.append(_target(types.SourcePin, folder, posixpath.basename(folder), file, taken))

    pins = await project_loading.load_pins(settings, None)
    declared = await projects.all_projects(everything)
    adopted = {project.plan.dockerfile for project in declared}
    adopted |= stock_docker.dockerfiles(everything)
    read = {(bake.file, bake.name) for bake in (p.spec.bake for p in declared) if bake}
    # Pants would never read a BUILD file written there.
    ignored = [f"!{glob}" for glob in (await bridge.build_files()).ignores]
    bakes = await bridge.read_files(PathGlobs([*request.path_globs(*BAKE_GLOBS).globs, *ignored]))
    for file in sorted(bakes, key=is_compose_file):
        if not is_compose_file(file) or b"build" in bakes[file]:
            found += _for_bake_file(Path(root.path), file, read, adopted, taken)
    globs, proposals = PathGlobs([*request.path_globs(*adoption.GLOBS).globs, *ignored]), {}
    for file, data in (await bridge.read_files(globs)).items():
        try:
            if file not in adopted and adoption.is_dockerfile(file):
                proposals[file] = adoption.propose(Path(root.path), file, data, pins)
        except InputError as error:  # A target for it would stop every goal.
            logger.warning(f"Write the `dockerfile_stages` for {file} yourself: {error}")
    names = adoption.image_names_of(proposals)
    for file, proposal in proposals.items():
        folder, prefix = proposal.context, proposal.variant and f"{proposal.variant}-"
        source = posixpath.relpath(file, folder or ".")
        own = {} if source == types.DockerfileSourceField.default else {"source": source}
        stages = _target(types.DockerfileStages, folder, f"{prefix}stages", file, taken, **own)
        stage = f":{stages.name}#{proposal.last_node}" if proposal.is_named else f":{stages.name}"
        own = {"stage": stage, "repository": names.get(file, proposal.repository)}
        found += [stages, _target(types.ReleaseImage, folder, f"{prefix}image", file, taken, **own)]
        if file in names:
            logger.info(f"{file} is taken to build {names[file]}, which other Dockerfiles read.")
    hidden = adoption.hidden(Path(root.path)) if "" in request.dirs else []
    for file in sorted({*hidden}.difference((await bridge.paths(PathGlobs(hidden))).files)):
        folder = next(str(p) for p in Path(file).parents if p.name.startswith("."))
        logger.warning(f"Pants ignores {file}. To adopt it, add `!/{folder}/` to pants_ignore.")
    return PutativeTargets(found)


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(PutativeTargetsRequest, TailorRequest)]
