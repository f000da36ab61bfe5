"""A simulation of the ten vendor images on ten runners: `benchmarks/run runners`.

The jobs are those that `impact --runners` gives, from past times that are put into a store on
loopback. Nothing is built. A runner does one stage at a time, and a wave starts when the one
before has ended.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.bench import ROOT
from pinwheel.cache.records import TimeRecord
from pinwheel.cache.shared import SharedStore
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute.buildkit_inputs import count_runs
from pinwheel.execute.costs import time_key
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.workspace import loading
from support.registry import Registry  # type: ignore[import-not-found]

RUNNERS = 10
FLAVORS = "rocm700,rocm720,rocm724,rocm1000,rocm1010"
# SGLang's CI scripts say two hours for AITER's kernels of one architecture, a contributor to vLLM
# two minutes for MoRI, and SGLang's pull request 34487 has the median pull of an image.
AITER_SECONDS, MORI_SECONDS, PULL_SECONDS = 7200, 120, 287


def jobs_for(
    groups: Mapping[str, StageGroup], seconds: Mapping[str, float]
) -> list[list[list[str]]]:
    """The stages that each job of each wave names."""
    with tempfile.TemporaryDirectory() as folder, Registry(Path(folder)) as registry:
        store = SharedStore(name := f"{registry.host}/store", writes=True)
        for label, group in groups.items():
            store.put("time", time_key(group), TimeRecord(seconds[label]).to_json())
        impact = ("impact", "docker/rocm.Dockerfile", "--all", "--format=github")
        flags = (f"--flavors={FLAVORS}", "--target=sglang", f"--runners={RUNNERS}")
        sharing = (f"--shared-store={name}", "--shared-store-write")
        argv = [sys.executable, "-m", "pinwheel", *impact, *flags, *sharing]
        waves = json.loads(subprocess.check_output(argv, cwd=ROOT))
    return [[job["stages"].split() for job in wave["include"]] for wave in waves.values()]


def simulate(others_seconds: float) -> tuple[float, float, float]:
    """The critical path; the waves; and the waves with a pull for each flavor of each job.

    No time is known of the stages other than AITER and MoRI, so each RUN's takes `others_seconds`.
    """
    (project,) = loading.load_repository(ROOT, (), {})
    roots = [root.node for root in project.plan.roots if root.stage == "sglang"]
    groups = {
        project.label(Ref("stage", one.root.name)): one for one in project.groups.closure(roots)
    }
    known = {"aiter": AITER_SECONDS, "mori": MORI_SECONDS}
    seconds, needs, ends = dict[str, float](), dict[str, list[str]](), dict[str, float]()
    for label, group in groups.items():
        seconds[label] = known.get(group.root.stage.name, others_seconds * bool(count_runs(group)))
        needs[label] = [project.label(ref) for ref in group.dependencies if ref.kind == "stage"]
        ends[label] = seconds[label] + max((ends[one] for one in needs[label]), default=0)

    def lacking(labels: Iterable[str], stored: set[str]) -> set[str]:
        own = set(labels) - stored
        return own.union(*(lacking(needs[label], stored) for label in own))

    stored, total, with_pulls = set[str](), 0.0, 0.0
    for wave in jobs_for(groups, seconds):
        built = [lacking(job, stored) for job in wave]
        compiled = [label for job in built for label in job if count_runs(groups[label])]
        if len(wave) > RUNNERS or len(compiled) != len(set(compiled)):
            raise SystemExit("A wave has too many jobs, or builds a stage twice.")
        times = [sum(seconds[label] for label in job) for job in built]
        flavors = [
            {groups[label].root.labels.get("flavor") for label in job} - {None} for job in built
        ]
        total += max(times, default=0)
        with_pulls += max(
            (t + PULL_SECONDS * len(its) for t, its in zip(times, flavors)), default=0
        )
        stored.update(*built)
    if stored != groups.keys():
        raise SystemExit("A stage is never built.")
    return max(ends.values()), total, with_pulls


def main() -> None:
    print("| Each other stage | Critical path | Waves | Ratio | With pulls | Ratio |")
    for seconds in (0, MORI_SECONDS, 300):
        path, waves, with_pulls = simulate(seconds)
        # One machine would pull the base, too.
        ratios = waves / path, with_pulls / (path + PULL_SECONDS)
        cells = (seconds / 60, path / 60, waves / 60, ratios[0], with_pulls / 60, ratios[1])
        print(
            "| {:.0f} min | {:.0f} min | {:.0f} min | {:.2f} | {:.0f} min | {:.2f} |".format(*cells)
        )


if __name__ == "__main__":
    main()
