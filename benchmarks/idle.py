"""Runs that change nothing, in this repository and with 100 images: `benchmarks/run idle`."""

from __future__ import annotations

import re
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import ROOT, Bench, wait_until_idle, write

IMAGES, RUNS = 100, 20
# The second has only Pinwheel's own PEX and wheel, so it is what Pants takes without the backend.
COMMANDS = ("list ::", "package //:pinwheel //:wheel", "package docker::", "package ::")


def seconds(command: str) -> float:
    started = time.perf_counter()
    subprocess.run([ROOT / "pants", *command.split()], cwd=ROOT, check=True, capture_output=True)
    return time.perf_counter() - started


def resident_bytes(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def growth(bench: Bench) -> float:
    """Of pantsd, for each run."""
    with bench.runner() as runner:
        stages = (f"FROM scratch AS s{n}\nLABEL n={n}\nCOPY f /\n" for n in range(IMAGES))
        images = (f'release_image(name="i{n}", stage=":all#s{n}")\n' for n in range(IMAGES))
        build = 'dockerfile_stages(name="all")\n' + "".join(images)
        write(runner.root, {"Dockerfile": "".join(stages), "BUILD": build, "f": ""})
        runner.configure_pants("pinwheel_pants", f'[pinwheel]\ncache_dir = "{runner.home}/cache"')
        sizes = []
        for _ in range(5 + RUNS):
            runner.run(ROOT / "pants", "package", "::")
            sizes.append(resident_bytes(runner.pantsd()[0]))
        return (sizes[-1] - sizes[-1 - RUNS]) / RUNS


def main() -> None:
    times: dict[str, list[float]] = {command: [] for command in COMMANDS}
    for run in range(23):
        wait_until_idle()
        for command, samples in times.items():
            taken = seconds(command)
            samples += [taken] if run > 1 else []  # The first builds, and the second settles.
    listing = statistics.median(times["list ::"])
    for command, samples in times.items():
        median = statistics.median(samples)
        print(f"{command:30} {median:.2f} s, ratio {median / listing:.2f}")
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        print(f"With {IMAGES} images, pantsd grows by {growth(bench) / 1e6:.1f} MB on each run.")


if __name__ == "__main__":
    main()
