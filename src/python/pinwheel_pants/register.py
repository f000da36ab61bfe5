"""Dockerfile stages, source pins, kernel wheels and image tests as cached nodes of one graph."""

from __future__ import annotations

from collections.abc import Iterable

from pants.backend.python.util_rules import pex
from pants.engine.rules import Rule
from pants.engine.target import Target
from pants.engine.unions import UnionRule

from pinwheel_pants import target_types as types
from pinwheel_pants.goals import engine, impact, lint, package, run, tailor, test, why
from pinwheel_pants.util_rules import builds, generation, inference, jobs, projects, summary


def target_types() -> Iterable[type[Target]]:
    return [
        *(types.SourcePin, types.DockerfileStage, types.DockerfileStages),
        *(types.ReleaseImage, types.ReleaseImages, types.KernelWheel, types.KernelWheels),
        *(types.ImageTest, types.ImageTestsGenerator),
    ]


def rules() -> Iterable[Rule | UnionRule]:
    shared = (pex, builds, generation, inference, jobs, projects, summary)
    goals = (engine, impact, lint, package, run, tailor, test, why)
    return [rule for module in (*shared, *goals) for rule in module.rules()]
