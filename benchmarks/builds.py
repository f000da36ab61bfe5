"""Pinwheel beside its peers on the model release: `benchmarks/run builds`. Needs root on Debian."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import model, tools
from benchmarks.bench import Bench, Sample, write
from pinwheel import disk
from pinwheel.engine import debian
from support.buildgrid import buildgrid  # type: ignore[import-not-found]

Results = dict[tuple[str, str], list[Sample]]

TOOLS = (tools.Pinwheel, tools.Bake, tools.StockPants, tools.Loop, tools.ScopedPinwheel)
RIVALS = (tools.Pinwheel, tools.Bake)
COLD, EMPTY = "Cold", "Empty runner, nothing changed, with tests"


class Case(NamedTuple):
    name: str
    action: str
    bumps: bool
    kinds: tuple[type[tools.Tool], ...]


WARM = (
    Case("Nothing changed, build and push", "build_and_push", False, TOOLS),
    Case("`./pants list ::`", "list_targets", False, (tools.Pinwheel,)),
    Case("MoRI bump, build and push", "build_and_push", True, TOOLS),
    Case("MoRI bump, with tests", "with_tests", True, RIVALS),
    Case("MoRI bump, tested and published", "release", True, (tools.Pinwheel,)),
    Case("Nothing changed, with tests", "with_tests", False, RIVALS),
)


def make_base(bench: Bench) -> str:
    archive = disk.default_cache() / "tools/benchmark-base.tar"
    name = f"{bench.registry}/base:1"
    with bench.runner() as runner:
        if not archive.exists():
            with (runner.home / "log").open("wb") as log:
                debian.bootstrap("trixie", disk.default_cache(), runner.home / "root.tar", log)
            runner.run("docker", "import", runner.home / "root.tar", "localhost/debian")
            write(runner.root, {"Dockerfile": model.BASE.format(debian="localhost/debian")})
            flags = ("--network=host", "--provenance=false", "--tag=localhost/base")
            runner.run("docker", "build", *flags, ".")
            runner.run("docker", "save", "--output", archive, "localhost/base")
        runner.run("docker", "load", "--input", archive)
        runner.run("docker", "tag", "localhost/base", name)
        runner.run("docker", "push", name)
    return name


class Race:
    """The tools take turns in each case, so that a slow minute of the machine hits them alike."""

    def __init__(
        self, bench: Bench, base: str, cache: str, kinds: Sequence[type[tools.Tool]]
    ) -> None:
        self.bench, self.base, self.cache, self.kinds = bench, base, cache, kinds
        self.results: Results = defaultdict(list)

    def run(self, runs: int) -> None:
        rivals, few = [kind for kind in self.kinds if kind in RIVALS], min(runs, 3)
        for index, kind in enumerate(rivals * (few - 1)):
            with ExitStack() as stack:
                self.cold(kind, f"cold-{index}", stack)
        with ExitStack() as stack:
            warm = [self.cold(kind, kind.__name__.lower(), stack) for kind in self.kinds]
            for case in WARM:
                self.warm(case, [tool for tool in warm if type(tool) in case.kinds], runs)
        for tool in [tool for tool in warm if type(tool) in RIVALS] * few:
            with ExitStack() as stack:
                new = self.start(type(tool), type(tool).__name__.lower(), tool.commit, stack)
                self.measure(EMPTY, new, "with_tests")

    def start(self, kind: type[tools.Tool], team: str, commit: str, stack: ExitStack) -> tools.Tool:
        tool = kind(
            self.bench, stack.enter_context(self.bench.runner()), self.base, self.cache, team
        )
        tool.use(commit)
        return tool

    def cold(self, kind: type[tools.Tool], team: str, stack: ExitStack) -> tools.Tool:
        tool = self.start(kind, team, self.bench.new_commit(), stack)
        self.measure(COLD, tool, "build_and_push")
        return tool

    def warm(self, case: Case, racing: list[tools.Tool], runs: int) -> None:
        for tool in racing:  # Each action's first run sets things up that no later one does.
            getattr(tool, case.action)()
        for index in range(runs):
            for tool in racing:
                if case.bumps and index and isinstance(tool, tools.Loop):  # It takes a minute.
                    continue
                if case.bumps:
                    tool.use(self.bench.new_commit())
                self.measure(case.name, tool, case.action)

    def measure(self, case: str, tool: tools.Tool, action: str) -> None:
        samples = self.results[case, tool.name]
        with self.bench.measuring(tool.runner, samples):
            getattr(tool, action)()
        print(f"{case}: {tool.name}, {samples[-1].seconds:.2f} s", file=sys.stderr)


def table(results: Results) -> str:
    lines = ["| Case | Tool | Time | Range | RUNs | Tests | Pulled | Samples |", "|---" * 8 + "|"]
    for case in (COLD, *(case.name for case in WARM), EMPTY):
        for kind in TOOLS:
            if samples := results[case, kind.name]:
                seconds, runs, tests, pulled = map(
                    statistics.median, zip(*(vars(sample).values() for sample in samples))
                )
                times = sorted(sample.seconds for sample in samples)
                cells = (
                    f"{seconds:.2f} s",
                    f"{times[0]:.2f} to {times[-1]:.2f}",
                    f"{runs:g}",
                    f"{tests:g}",
                    f"{pulled / 1e6:.0f} MB",
                )
                lines.append(f"| {' | '.join((case, kind.name, *cells, str(len(samples))))} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[kind.__name__ for kind in TOOLS])
    args = parser.parse_args()
    kinds = [kind for kind in TOOLS if not args.only or kind.__name__ in args.only]
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        base, cache = make_base(bench), stack.enter_context(buildgrid(bench.folder / "buildgrid"))
        race = Race(bench, base, cache, kinds)
        race.run(args.runs)
    print(table(race.results))


if __name__ == "__main__":
    main()
