"""Times planning, as whole `pinwheel` commands: `benchmarks/run planning`."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FLAVORS = ("rocm700", "rocm720", "rocm724", "rocm1000")
CELLS = [*(f"{gpu}-{name}" for name in FLAVORS for gpu in ("gfx942", "gfx950")), "gfx1250-rocm1000"]
COMPONENTS = ("LLVM", "AITER", "MOONCAKE", "SGL", "TILELANG", "FHT", "MORI", "UCX", "NIXL")


def chain(length: int) -> str:
    stages = (f"FROM s{n} AS s{n + 1}\nARG A{n}=1\nRUN make $A{n}\n" for n in range(length - 1))
    return "FROM base AS s0\nARG MORI_COMMIT=old\n" + "".join(stages)


def monolith() -> str:
    """The shape and size of SGLang's ROCm file: a stage for each cell, then one long stage."""
    text = f"ARG GPU_ARCH={CELLS[0]}\n"
    for cell in CELLS:
        text += f"FROM base:{cell} AS {cell}\n" + "".join(f"ENV E{n}={n}\n" for n in range(8))
    text += "FROM ${GPU_ARCH}\n" + "".join(f"ARG {name}_COMMIT=old\n" for name in COMPONENTS)
    for name in COMPONENTS:
        script = " \\\n && ".join(f'make part{n} FLAGS="${{{name}_COMMIT}} -O3"' for n in range(15))
        text += f"RUN {script}\n" * 6
    return text


def median_seconds(file: Path, flags: list[str], runs: int) -> float:
    command = [sys.executable, "-m", "pinwheel", *flags, str(file)]
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    bump = ["impact", "--set=MORI_COMMIT=new"]
    matrix = [*bump, f"--matrix=GPU_ARCH={','.join(CELLS)}"]
    cases = [(f"`keys`, {n:,} chained stages", chain(n), ["keys"]) for n in (1250, 2500, 5000)]
    cases += [
        ("`impact`, 5,000 chained stages, all rebuilt", chain(5000), bump),
        ("`impact`, nine-image matrix", monolith(), matrix),
        ("The same with a scoped pin", monolith(), [*matrix, "--scoped-arg=MORI_COMMIT"]),
    ]
    print("| Case | Median |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "Dockerfile")
        for name, text, flags in cases:
            file.write_text(text)
            print(f"| {name} | {median_seconds(file, flags, runs):.2f} s |", flush=True)


if __name__ == "__main__":
    main()
