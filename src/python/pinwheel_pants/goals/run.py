"""`run`: a shell, or the command after `--`, in an image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from pants.core.goals.run import RunFieldSet, RunInSandboxBehavior, RunRequest, RunSubsystem
from pants.engine.fs import EMPTY_DIGEST
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule

from pinwheel.engine import containers
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import builds


@dataclass(frozen=True)
class ImageRunFieldSet(RunFieldSet):
    required_fields = (types.StageAddressField, types.ImageTagsField)
    run_in_sandbox_behavior = RunInSandboxBehavior.NOT_SUPPORTED


@rule
async def run_image(field_set: ImageRunFieldSet, run: Run, options: RunSubsystem) -> RunRequest:
    image, found = await builds.local_image(run, (await bridge.targets([field_set.address]))[0])
    devices = run.settings.gpu_devices if found.gpus else ()
    args = containers.shell_command(found.engine, image.identity, devices, bool(options.args))
    return RunRequest(digest=EMPTY_DIGEST, args=args, extra_env=dict(found.engine.overrides))


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), *ImageRunFieldSet.rules()]
