"""A week of this repository's CI, by Pinwheel and by bake: `benchmarks/run week`.

Each of six changes is built and tested on an empty runner, which has only the team's caches: the
shared store, or bake's registry cache. With `--pants`, Pants also has a remote cache.
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, comparison, write
from benchmarks.rivals import (
    MORI,
    TEST,
    Bake,
    Command,
    Pinwheel,
    Race,
    at_once,
    edit_kernel,
    prepare,
)
from support.buildgrid import buildgrid  # type: ignore[import-not-found]

NIXL, EARLIER_NIXL = "3rdparty/nixl-wheel", "1.5.1"
NIGHTLIES = ("1.2.3.dev20260905", "1.2.3.dev20260906")  # Their kernels' sources are the same.
MANUAL = "docs/keys.md"
MORI_PIN, NIXL_PIN = f"{MORI}/pin.toml", f"{NIXL}/pin.toml"


def texts(author: Pinwheel) -> dict[str, str]:
    """The files that the week changes."""
    names = (MANUAL, TEST, MORI_PIN, NIXL_PIN)
    return {name: (author.runner.root / name).read_text() for name in names}


def changes(author: Pinwheel, at_the_end: dict[str, str]) -> Iterator[tuple[str, Path | None]]:
    """Makes each in the author's checkout. It may come with a folder in place of MoRI's wheel."""
    root, source = author.runner.root, author.bench.folder / uuid.uuid4().hex
    write(root, {MANUAL: f"{at_the_end[MANUAL]}\nOne more sentence.\n"})
    yield "An edit of the manual", None
    write(root, {TEST: f"{at_the_end[TEST]}\n# {uuid.uuid4().hex}\n"})
    yield "An edit of one test", None
    write(root, {NIXL_PIN: at_the_end[NIXL_PIN]})
    yield "A NIXL bump", None
    author.bump(MORI, NIGHTLIES[1])
    yield "A MoRI nightly with the same kernels", None
    author.unpack_mori(source)
    edit_kernel(source)
    yield "One line of a kernel", source
    write(root, {MORI_PIN: at_the_end[MORI_PIN]})
    yield "A MoRI release", None


def week(race: Race, author: Pinwheel, at_the_end: dict[str, str], remote_cache: str) -> None:
    """It is run by the same kind of tool as the author's."""
    bench = author.bench
    for change, source in changes(author, at_the_end):
        author.write_bake_file()
        with ExitStack() as stack:
            ours = type(author)(bench, stack.enter_context(bench.runner()))
            ours.use_remote_cache(remote_cache)
            for tool in (ours, Bake(bench, stack.enter_context(bench.runner()), author)):
                write(tool.runner.root, texts(author))
                race.measure(change, tool, partial(tool.test, source))


def run(race: Race, bench: Bench, stack: ExitStack, runs: int, by_pants: bool) -> None:
    author = (Pinwheel if by_pants else Command)(bench, stack.enter_context(bench.runner()))
    at_the_end = texts(author)
    nightly = at_the_end[MORI_PIN].replace('"amd-mori"', '"amd-mori-nightly"')
    write(author.runner.root, {MORI_PIN: nightly})
    author.bump(MORI, NIGHTLIES[0])
    author.bump(NIXL, EARLIER_NIXL)
    author.prepare()
    with bench.runner() as runner:
        at_once(tool.build_and_push for tool in (author, Bake(bench, runner, author)))
    at_the_start, saved = texts(author), bench.folder / "saved"
    shutil.copytree(bench.repositories, saved)
    for number in range(runs):
        shutil.rmtree(bench.repositories)
        shutil.copytree(saved, bench.repositories)
        write(author.runner.root, at_the_start)
        cache = buildgrid(bench.folder / f"buildgrid-{number}") if by_pants else nullcontext("")
        with cache as remote_cache:
            author.use_remote_cache(remote_cache)
            author.test()
            week(race, author, at_the_end, remote_cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--pants", action="store_true", help="in place of the command")
    args, race = parser.parse_args(), Race()
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        prepare(bench)
        run(race, bench, stack, args.runs, args.pants)
    totals = []
    for name in ("Pinwheel", "bake"):
        weeks = zip(*(samples for (_, tool), samples in race.results.items() if tool == name))
        totals.append(statistics.median(sum(one.seconds for one in week) for week in weeks))
    print(comparison(race.results))
    ours, theirs = totals
    print(f"| The week | {ours:.0f} s | {theirs:.0f} s | {ours / theirs:.2f} | {args.runs} |")


if __name__ == "__main__":
    main()
