"""Putting labels and annotations on a finished image. No step runs, and no layer changes."""

from __future__ import annotations

from dataclasses import replace

from pinwheel.cache.records import StageRecord
from pinwheel.context.contexts import Contexts
from pinwheel.context.folder import Folder
from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.stage import RUN_FLAG, Ref
from pinwheel.errors import InputError
from pinwheel.execute import building, sharing, stages
from pinwheel.execute.actions import removed, stage_result
from pinwheel.execute.building import BuildOptions
from pinwheel.execute.results import Missing, Result, as_base
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node, bare_stage
from pinwheel.graph.units import Unit
from pinwheel.project.project import Planned
from pinwheel.project.stamp import Stamp

_IMAGE = Ref("stage", "image")


def check(project: Planned, node: str, stamp: Stamp) -> None:
    file = project.plan.dockerfile
    for one in (project.plan.nodes[name] for name in project.platforms_of(node).values()):
        if one.stage.has_triggers and (stamp.labels or stamp.annotations):
            cause = f"{one.stage.name} has ONBUILD, which a label put on afterwards would set off."
            raise InputError(cause, "write LABEL in the Dockerfile.", file, one.stage.line)


def stamped(
    scheduler: Scheduler, project: Planned, node: str, platform: str, stamp: Stamp, local: bool
) -> Result:
    """It also gives an image of $BUILDPLATFORM the `platform` that it was built for."""
    flags = [f"--label={name}={value}" for name, value in sorted(stamp.labels.items())]
    flags += [f"--annotation={name}={value}" for name, value in sorted(stamp.annotations.items())]
    if not flags and normal_platform(project.plan.nodes[node].stage.platform) == platform:
        return stage_result(scheduler, project, node, local)
    label = f"{project.label(Ref('stage', node))} stamped"
    stage = replace(
        bare_stage("stamped", 1, platform, (_IMAGE,)),
        settings={RUN_FLAG + flag: "yes" for flag in flags},
    )
    root = Node(label, stage, (_IMAGE,), {}, (), False, {})
    unit = Unit(project.plan.dockerfile, (root,), {_IMAGE: False})
    for is_local in (local, True):
        image = stage_result(scheduler, project, node, is_local)
        with scheduler.session(f"Stamping {label}") as session:
            result = _stamp(session, unit, image, is_local)
        if isinstance(result, Result):
            return result
    raise removed(node)


def _stamp(session: Session, unit: Unit, image: Result, local: bool) -> Result | Missing:
    stage = unit.root.stage
    key = digest("stamp", image.identity, stage.platform, stage.settings)
    needs = {_IMAGE: as_base(image)}
    with session.store.lock(key), session.store.scratch() as scratch:
        result = stages.cached(session, unit, needs, key, local, False)
        if result is None:
            is_annotated = any(
                name.startswith(f"{RUN_FLAG}--annotation") for name in stage.settings
            )
            if is_annotated and not session.engine.has_containerd_store:
                cause = "Docker's classic image store keeps no annotations."
                raise InputError(cause, "turn on its containerd image store, or use labels.")
            (empty := scratch / "context").mkdir()
            options = BuildOptions(local, is_small=True)
            files = Contexts(Folder(empty), scratch)
            built = building.build(session, unit, needs, files, options, scratch)
            if isinstance(built, Missing):
                return built
            session.save(key, record := StageRecord(built[0].id, {}, False))
            result = stages.located(stages.result_from(session, unit, needs, record, key), built[0])
        sharing.share(session, "stage", key, is_new=False)
    return replace(result, plan_key=image.plan_key, build_key=image.build_key)
