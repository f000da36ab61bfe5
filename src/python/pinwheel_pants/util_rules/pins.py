"""The pins that targets name: a `source_pin`, or the ARGs of an adopted Dockerfile."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from pants.engine.target import Target

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.pins import arg_pins
from pinwheel_pants import target_types as types
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import projects


async def named_by(
    targets: Sequence[Target], options: Pinwheel, arg: str = "", repo: str = ""
) -> list[Pin]:
    folders = {t.address.spec_path for t in targets if isinstance(t, types.SourcePin)}
    every = await projects.load_pins(options, None)
    found = [] if arg else [pin for pin in every if posixpath.dirname(pin.file) in folders]
    answered = {name for pin in every for name in pin.args.values()}
    stages = {t.address.maybe_convert_to_target_generator() for t in targets if _is_stage(t)}
    for address in sorted(stages):
        dockerfile = (await projects.project_of(address)).recipe.dockerfile
        own = [arg_pins.find(dockerfile, arg, repo)] if arg else arg_pins.all_in(dockerfile)
        found += [pin for pin in own if not answered & set(pin.args.values()) and pin not in found]
    return found


def only(pins: Sequence[Pin]) -> Pin:
    if len(pins) != 1:
        names = ", ".join(pin.name for pin in pins) or "none"
        fix = "name one `source_pin`, or one `dockerfile_stages` and give --arg."
        raise InputError(f"this takes one pin, and the targets have {names}.", fix)
    return pins[0]


def _is_stage(target: Target) -> bool:
    return isinstance(target, (types.DockerfileStage, types.DockerfileStages))
