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

from pinwheel.commands.run import check, container
from pinwheel.errors import PinwheelError
from pinwheel.execute.calls import call
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import buildable_targets, handover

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
    arguments = options.args
    check(arguments)
    try:
        project, node = await buildable_targets.ready_node(
            run, (await bridge.targets([address]))[0]
        )
        ready = await handover.result(run, call(container, project, node, arguments))
    except PinwheelError as error:
        if not error.shell:
            raise
        logger.error(str(error))
        return RunRequest(digest=EMPTY_DIGEST, args=error.shell)
    return RunRequest(digest=EMPTY_DIGEST, args=ready.argv, extra_env=ready.env)


@rule
async def run_image(field_set: ImageRunFieldSet, run: Run, options: RunSubsystem) -> RunRequest:
    return await _container(field_set.address, run, options)


@rule
async def run_stage(field_set: StageRunFieldSet, run: Run, options: RunSubsystem) -> RunRequest:
    return await _container(field_set.address, run, options)


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageRunFieldSet.rules(), *StageRunFieldSet.rules()]
