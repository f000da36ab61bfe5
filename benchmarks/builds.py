"""Pinwheel beside its peers on the model release: `benchmarks/run builds`. Needs root on Debian."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import model, tools
from benchmarks.bench import ROOT, Bench, Sample, write
from pinwheel import disk
from pinwheel.builder import debian
from support.buildgrid import buildgrid  # type: ignore[import-not-found]

Results = dict[tuple[str, str], list[Sample]]

TOOLS = (tools.Pinwheel, tools.Bake, tools.StockPants, tools.Loop, tools.ScopedPinwheel)
CASES = (
    "Cold",
    "Nothing changed, build and push",
    "Nothing changed, with tests",
    "MoRI bump, build and push",
    "MoRI bump, with tests",
    "Empty runner, nothing changed, with tests",
    "`./pants list ::`",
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


def measure(
    bench: Bench, kind: type[tools.Tool], base: str, cache: str, runs: int, results: Results
) -> None:
    cold, same, same_tested, bump, bump_tested, empty, listing = (
        results[case, kind.name] for case in CASES
    )
    in_full = kind in (tools.Pinwheel, tools.Bake)
    with bench.runner() as runner:
        tool, commit = kind(bench, runner, base, cache), bench.new_commit()
        tool.use(commit)
        with bench.measuring(runner, cold):
            tool.build_and_push()
        steps = [(same, tool.build_and_push, False), (bump, tool.build_and_push, True)]
        if in_full:
            tool.with_tests()
            steps += [(bump_tested, tool.with_tests, True), (same_tested, tool.with_tests, False)]
        for samples, action, moves in steps:
            for _ in range(1 if moves and kind is tools.Loop else runs):
                if moves:
                    tool.use(commit := bench.new_commit())
                    time.sleep(0.5)  # For pantsd to see the edit, as it would a person's.
                with bench.measuring(runner, samples):
                    action()
        for _ in range(runs * (kind is tools.Pinwheel)):
            with bench.measuring(runner, listing):
                runner.run(ROOT / "pants", "list", "::")
    for _ in range(min(runs, 3) * in_full):
        with bench.runner() as runner:
            tool = kind(bench, runner, base, cache)
            tool.use(commit)
            with bench.measuring(runner, empty):
                tool.with_tests()


def table(results: Results) -> str:
    lines = ["| Case | Tool | Time | RUNs | Tests | Pulled | Samples |", "|---" * 7 + "|"]
    for case in CASES:
        for kind in TOOLS:
            if samples := results[case, kind.name]:
                seconds, runs, tests, pulled = map(
                    statistics.median, zip(*(vars(sample).values() for sample in samples))
                )
                cells = (f"{seconds:.2f} s", f"{runs:g}", f"{tests:g}", f"{pulled / 1e6:.0f} MB")
                lines.append(f"| {' | '.join((case, kind.name, *cells, str(len(samples))))} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[kind.__name__ for kind in TOOLS])
    args = parser.parse_args()
    results: Results = defaultdict(list)
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        base, cache = make_base(bench), stack.enter_context(buildgrid(bench.folder / "buildgrid"))
        for kind in TOOLS:
            if not args.only or kind.__name__ in args.only:
                print(f"Measuring {kind.name}.", file=sys.stderr)
                measure(bench, kind, base, cache, args.runs, results)
    print(table(results))


if __name__ == "__main__":
    main()
