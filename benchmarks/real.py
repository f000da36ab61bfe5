"""MoRI's real kernels, by Pinwheel and by bake: `benchmarks/run real`."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, comparison
from benchmarks.rivals import MORI, Bake, Command, Pinwheel, Race, at_once, edit_kernel, prepare

BUMP = "1.2.3.post1"
CASES = ("cold", "empty", "warm", "bump")


def run(race: Race, bench: Bench, stack: ExitStack, cases: Collection[str]) -> None:
    source = bench.folder / "mori-source"

    def edit(case: str, tools: tuple[Pinwheel, Bake]) -> None:
        edit_kernel(source)
        for tool in tools:
            race.measure(case, tool, partial(tool.build_from, source))

    ours = Pinwheel(bench, stack.enter_context(bench.runner()))
    ours.prepare()
    ours.unpack_mori(source)
    tools = ours, Bake(bench, stack.enter_context(bench.runner()), ours)
    if "cold" in cases:
        for tool in tools:
            race.measure("Cold", tool, tool.build_and_push)
    else:
        at_once(tool.build_and_push for tool in tools)
    before = ours.layers()
    starters = ((Pinwheel, "by Pants"), (Command, "by the command"))
    for kind, how in starters if "empty" in cases else ():
        with ExitStack() as other:
            new = kind(bench, other.enter_context(bench.runner()))
            empty = new, Bake(bench, other.enter_context(bench.runner()), ours)
            edit(f"Empty runner, one line of one kernel, {how}", empty)
    for case in ("", *["Warm, the same edit"] * 3) if "warm" in cases else ():
        edit(case, tools)
    if "bump" in cases:
        bump(race, *tools, before)


def bump(race: Race, ours: Pinwheel, theirs: Bake, layers_before: Collection[str]) -> None:
    at_once(tool.test for tool in (ours, theirs))
    ours.bump(MORI, BUMP)
    ours.write_bake_file()
    theirs.take_bake_file()
    for tool in (ours, theirs):
        race.measure("Warm, a MoRI bump with tests", tool, tool.test)
    pulled = sum(size for digest, size in ours.layers().items() if digest not in layers_before)
    print(f"After the bump a user pulls {pulled} bytes; MoRI's are {ours.moris_own_bytes()}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--runs", type=int, default=1, help="each starts with empty engines")
    args, race = parser.parse_args(), Race()
    for _ in range(args.runs):
        with ExitStack() as stack:
            bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
            prepare(bench)
            run(race, bench, stack, args.only)
    print(comparison(race.results))


if __name__ == "__main__":
    main()
