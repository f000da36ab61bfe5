"""Dockerfile stages, source pins, kernel wheels and image tests as cached nodes of one graph."""

from __future__ import annotations

from collections.abc import Iterable

from pants.engine.rules import Rule
from pants.engine.target import Target
from pants.engine.unions import UnionRule

from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.goals import (
    archive,
    bisect,
    bump,
    engine,
    export,
    impact,
    lint,
    lockfiles,
    package,
    publish,
    reproduce,
    run,
    stage_files,
    store,
    tailor,
    test,
    why,
)
from pinwheel_pants.util_rules import (
    conftests,
    declarations,
    generation,
    handover,
    inference,
    jobs,
    made_inputs,
    odd_paths,
    outer_files,
    projects,
    settings,
    summary,
    wheels,
)


def target_types() -> Iterable[type[Target]]:
    return [
        *(types.SourcePin, types.DockerfileStage, types.DockerfileStages),
        *(types.ReleaseImage, types.ReleaseImages, types.KernelWheel, types.KernelWheels),
        *(types.ImageTest, types.ImageTestsGenerator, types.ImageTestConftest, types.WheelIndex),
        *(types.StageFiles, types.OuterFiles),
    ]


def rules() -> Iterable[Rule | UnionRule]:
    odd_paths.ignore_unreadable_links()
    owners = (conftests, outer_files)
    graph = (bridge, settings, *owners, declarations, generation, inference, projects)
    work = (handover, jobs, summary, made_inputs, wheels)
    stock = (lint, lockfiles, package, publish, run, stage_files, tailor, test)
    ours = (archive, bisect, bump, engine, export, impact, reproduce, store, why)
    return [rule for module in (*graph, *work, *stock, *ours) for rule in module.rules()]
