"""`impact --runners`: the jobs of a CI service in three waves, which build no stage twice."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError, InputError
from pinwheel.execute import unshared_stages
from pinwheel.execute.session import Session
from pinwheel.execute.unshared_stages import Stage
from pinwheel.graph import runner_waves
from pinwheel.graph.runner_waves import Job, Task
from pinwheel.reports.impact_report import Report
from pinwheel.text import capped

_MOST_JOBS = 256  # Of one matrix, on GitHub.


def check_request(runners: int, format_name: str) -> None:
    if format_name != "github":
        raise InputError("only the format github has jobs for runners.", "add --format=github.")
    if not 1 <= runners <= _MOST_JOBS:
        raise InputError(f"{runners} is no number of runners.", f"give 1 to {_MOST_JOBS}.")


def as_github(session: Session, report: Report, runners: int) -> str:
    """One line with a matrix for each wave.

    A run that writes no store cannot hand its stages on, and gets only the last wave.
    """
    settings, tasks, stages = session.settings, dict[str, Task](), dict[str, list[Stage]]()
    if settings.shared_store_write:
        with session.sharing() as shared:
            if shared:
                shared.repository.ping()  # A writer creates a scratch store that is new.
        with session.store.scratch() as empty:
            # It asks as a new runner would, which has no records and takes no tag from an engine.
            new_runner = Session(
                replace(settings, cache_dir=empty, shared_store_write=False, is_release=True)
            )
            new_runner.trusts_tags = False
            tasks, stages = unshared_stages.tasks_before(new_runner, report.stages_of_jobs)
        if not new_runner.settings.shared_store:
            raise BuildError(new_runner.warnings[0], "jobs can hand on stages only through it.")
    field = "addresses" if settings.in_pants else "stages"
    toolchains, components = (
        [_described(job, tasks, stages, field) for job in wave]
        for wave in runner_waves.spread(tasks, runners)
    )
    images = [
        {field: " ".join(map(_label, own)), **job}
        for job, own in zip(report.jobs, report.stages_of_jobs)
    ]
    waves = {"toolchains": toolchains, "components": components, "images": images}
    return json.dumps({name: {"include": jobs} for name, jobs in waves.items()}) + "\n"


def _described(
    job: Job, tasks: Mapping[str, Task], stages: Mapping[str, Sequence[Stage]], field: str
) -> dict[str, object]:
    """A job names only its last stages, since those bring the others."""
    brought = {one for task in job.tasks for one in tasks[task].dependencies if not stages[one][1:]}
    last = sorted(_label(one) for task in job.tasks if task not in brought for one in stages[task])
    short = [label.rpartition("#")[2] for label in last]
    return {
        "name": ", ".join(capped(short, 3)),
        field: " ".join(last),
        "seconds": round(job.compile_seconds),
    }


def _label(stage: Stage) -> str:
    return stage[0].label(Ref("stage", stage[1]))
