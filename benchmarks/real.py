"""MoRI's real kernels, by Pinwheel and by bake: `benchmarks/run real`."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Callable

from benchmarks.bench import Bench, comparison
from benchmarks.rivals import MORI, Bake, Command, Pinwheel, Race, at_once, edit_kernel, prepare

BUMP = "1.2.3.post1"
CASES = ("cold", "empty", "warm", "bump")
# In place of "bump": Pinwheel shares nothing, and bake still pushes. No faster sharing can beat it.
UNSHARED_BUMP = "unshared-bump"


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
    if UNSHARED_BUMP in cases:
        bump(race, *tools, ours.test_without_sharing)
    elif "bump" in cases:
        bump(race, *tools, ours.test)
        pulled = sum(size for digest, size in ours.layers().items() if digest not in before)
        print(f"After the bump a user pulls {pulled} bytes; MoRI's are {ours.moris_own_bytes()}.")


def bump(race: Race, ours: Pinwheel, theirs: Bake, our_test: Callable[[], None]) -> None:
    at_once(tool.test for tool in (ours, theirs))
    ours.bump(MORI, BUMP)
    ours.write_bake_file()
    theirs.take_bake_file()
    race.measure("Warm, a MoRI bump with tests", ours, our_test)
    race.measure("Warm, a MoRI bump with tests", theirs, theirs.test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*CASES, UNSHARED_BUMP), default=CASES)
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
