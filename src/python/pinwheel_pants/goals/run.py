"""`run`: a shell, or the command after `--`, in an image or a stage."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from pants.core.goals.run import RunFieldSet, RunInSandboxBehavior, RunRequest, RunSubsystem
from pants.engine.addresses import Address
from pants.engine.fs import EMPTY_DIGEST
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule

from pinwheel.engine import container_commands, containers
from pinwheel.errors import PinwheelError
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import builds, scheduling

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageRunFieldSet(RunFieldSet):
    required_fields = (types.StageAddressField, types.ImageTagsField)
    run_in_sandbox_behavior = RunInSandboxBehavior.NOT_SUPPORTED


@dataclass(frozen=True)
class StageRunFieldSet(RunFieldSet):
    required_fields = (types.StageSourcesField,)
    run_in_sandbox_behavior = RunInSandboxBehavior.NOT_SUPPORTED


async def _container(address: Address, run: Run, options: RunSubsystem) -> RunRequest:
    container_commands.check(options.args)
    try:
        image = await builds.local_image(run, (await bridge.targets([address]))[0])
    except PinwheelError as error:
        if not error.shell:
            raise
        logger.error(str(error))
        return RunRequest(digest=EMPTY_DIGEST, args=error.shell)
    devices = run.settings.gpu_devices if containers.gpus(run.settings.gpu_devices) else ()
    engine = scheduling.machine(run).engine
    assert engine
    args = containers.shell_command(engine, image.identity, devices, bool(options.args))
    return RunRequest(digest=EMPTY_DIGEST, args=args, extra_env=dict(engine.overrides))


@rule
async def run_image(field_set: ImageRunFieldSet, run: Run, options: RunSubsystem) -> RunRequest:
    return await _container(field_set.address, run, options)


@rule
async def run_stage(field_set: StageRunFieldSet, run: Run, options: RunSubsystem) -> RunRequest:
    return await _container(field_set.address, run, options)


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageRunFieldSet.rules(), *StageRunFieldSet.rules()]
