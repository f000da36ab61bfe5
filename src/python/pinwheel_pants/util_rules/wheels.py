"""A kernel wheel, from a process that Pants caches by the digest of its stage."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, replace

from pants.engine.process import ProcessResultMetadata
from pants.engine.rules import Rule, collect_rules, rule

from pinwheel.commands.package import WheelSpec
from pinwheel.errors import BuildError
from pinwheel.execute.processes import process_settings
from pinwheel.execute.results import Result
from pinwheel.execute.summary import Event
from pinwheel_pants import bridge
from pinwheel_pants.requests import Wheel, WheelJob
from pinwheel_pants.util_rules import buildable_targets, library_targets, summary
from pinwheel_pants.util_rules.jobs import cached_process

_OUTPUT = "output"


@rule
async def build_wheel(job: WheelJob) -> Wheel:
    run, target = job.run, job.target
    wheel = await buildable_targets.ready(run, await library_targets.wheel(target))
    spec = WheelSpec.of(wheel)
    for local in (False, True):
        image = await buildable_targets.stage_result(run, wheel.project, wheel.node, local)
        process = await cached_process(
            run,
            [
                "-m",
                "pinwheel.execute.stage_wheels",
                image.identity,
                json.dumps(asdict(spec)),
                _OUTPUT,
            ],
            description=f"Retagging and auditing {target.address}",
            env={process_settings.RETRY: "1"} if local else {},
            output_directories=[_OUTPUT],
        )
        done = await bridge.execute(process)
        if done.exit_code != process_settings.UNAVAILABLE:
            break
    if done.exit_code:
        raise BuildError(done.stderr.decode(errors="replace").strip() or "its image is gone.")
    result = Result(**json.loads(done.stdout))
    if done.metadata.source(run.id) is not ProcessResultMetadata.Source.RAN:
        result = replace(result, seconds=None)
    summary.report(run, Event.of(target.address.spec, result.seconds))
    return Wheel(replace(result, tags=()), await bridge.remove_prefix(done.output_digest, _OUTPUT))


def rules() -> Iterable[Rule]:
    return collect_rules()
