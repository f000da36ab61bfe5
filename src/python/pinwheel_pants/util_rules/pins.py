"""The pins that targets name: a `source_pin`, or the ARGs of an adopted Dockerfile."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from pants.engine.target import Target

from pinwheel.commands import bump
from pinwheel.graph.nodes import Pin
from pinwheel.settings.build import Settings
from pinwheel_pants import target_types as types
from pinwheel_pants.util_rules import project_loading, projects


async def named_by(
    targets: Sequence[Target], settings: Settings, arg: str = "", repo: str = ""
) -> list[Pin]:
    folders = {t.address.spec_path for t in targets if isinstance(t, types.SourcePin)}
    every = await project_loading.load_pins(settings, None)
    found = [] if arg else [pin for pin in every if posixpath.dirname(pin.file) in folders]
    answered = {name for pin in every for name in pin.args.values()}
    stages = {t.address.maybe_convert_to_target_generator() for t in targets if _is_stage(t)}
    for address in sorted(stages):
        dockerfile = (await projects.project_of(address)).spec.dockerfile
        own = bump.pins_in(dockerfile, arg, repo)
        found += [pin for pin in own if not answered & set(pin.args.values()) and pin not in found]
    return found


def _is_stage(target: Target) -> bool:
    return isinstance(target, (types.DockerfileStage, types.DockerfileStages))
