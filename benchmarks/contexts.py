"""Large contexts, by `pinwheel build` and by `docker build`: `benchmarks/run contexts`."""

from __future__ import annotations

import os
import sys
import tempfile
import uuid
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import ROOT, Bench, Runner, Sample, comparison, write

COMMANDS: dict[str, tuple[str, ...]] = {
    "Pinwheel": (sys.executable, "-m", "pinwheel", "build", "--tag=localhost/ours", "."),
    "docker build": ("docker", "build", "--provenance=false", "--tag=localhost/theirs", "."),
}
RUNS = 3


def large_file(root: Path) -> None:
    write(root, {"Dockerfile": "FROM scratch\nCOPY large /\nCOPY src /src\n"})
    with (root / "large").open("wb") as file:
        for _ in range(1500):
            file.write(os.urandom(10_000) * 100)


def many_files(root: Path) -> None:
    write(root, {"Dockerfile": "FROM scratch\nCOPY src /src\n"})
    write(root, {f"src/{n // 100}/{n}.c": f"int f{n}(void);\n" * 20 for n in range(50_000)})


def race(
    bench: Bench,
    runner: Runner,
    case: str,
    edits: bool,
    results: dict[tuple[str, str], list[Sample]],
) -> None:
    for run in range(RUNS + 1):
        for tool, command in COMMANDS.items():
            if (
                edits
            ):  # Each its own, or the second would find the first's step in BuildKit's cache.
                write(runner.root, {"src/edited": uuid.uuid4().hex})
            with bench.measuring(runner, results[case, tool] if run else []):
                runner.run(*command)


def main() -> None:
    results: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    cases = {
        large_file: {"A small edit beside a 1.5 GB file": True},
        many_files: {"One edit among 50,000 files": True, "No edit among 50,000 files": False},
    }
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        for fill, own in cases.items():
            with bench.runner() as runner:
                runner.env["PYTHONPATH"] = str(ROOT / "src/python")
                runner.env["PINWHEEL_CACHE"] = str(runner.home / "cache")
                fill(runner.root)
                for case, edits in own.items():
                    race(bench, runner, case, edits, results)
                    print(comparison(results).splitlines()[-1], file=sys.stderr)
    print(comparison(results))


if __name__ == "__main__":
    main()
