"""Time and memory in Pants as the graph and a layer grow: `benchmarks/run scale`."""

from __future__ import annotations

import argparse
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.bench import ROOT, Bench, Runner, write
from benchmarks.builds import make_base

BUILD = 'dockerfile_stages(name="s")\nrelease_image(name="image", stage=":s#final")\n'


def graph(nodes: int, edit: int) -> str:
    """Ten components. Each is a tree of stages, of which one branch ends in the image."""
    text, size = "", nodes // 10
    for part in range(10):
        text += f"FROM scratch AS s{part}-0\nCOPY BUILD /{part}\n"
        for n in range(1, size):
            text += f"FROM s{part}-{n // 2} AS s{part}-{n}\nENV N={n}\n"
    copies = "".join(f"COPY --link --from=s{part}-{size - 1} / /\n" for part in range(10))
    return f"{text}FROM scratch AS final\n{copies}ENV EDIT={edit}\n"


def layer(base: str, megabytes: int) -> str:
    return f"""\
FROM {base} AS build
RUN --network=none head -c {megabytes}M /dev/urandom > /big
FROM scratch AS component
COPY --from=build /big /
FROM scratch AS final
COPY --link --from=component / /
"""


def peak_of(pid: int | str) -> int:
    """In MB."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) // 1000
    return 0


def family(children: Path) -> Iterator[str]:
    for pid in children.read_text().split():
        yield pid
        yield from family(Path(f"/proc/{pid}/task/{pid}/children"))


def is_job(pid: str) -> bool:
    """Until it starts its own program, a child of pantsd is a copy of it."""
    return b"pinwheel.execute." in Path(f"/proc/{pid}/cmdline").read_bytes()


@contextmanager
def job_peaks(runner: Runner) -> Iterator[list[int]]:
    peaks, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            for file in (
                f for pid in runner.pantsd() for f in Path(f"/proc/{pid}").glob("task/*/children")
            ):
                with suppress(OSError):
                    peaks.extend(map(peak_of, filter(is_job, family(file))))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def started(runner: Runner, dockerfile: str) -> None:
    runner.configure_pants("pinwheel_pants", f'[pinwheel]\ncache_dir = "{runner.home}/cache"')
    write(runner.root, {"BUILD": BUILD, "Dockerfile": dockerfile})
    runner.run(ROOT / "pants", "list", "//:image")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="*", default=[50, 5000], help="sizes in MB")
    layers = parser.parse_args().layers
    print("| Case | Time | pantsd | Largest job |\n|---|---|---|---|")
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        base = make_base(bench) if layers else ""
        cases = [(f"{n:,} nodes", [graph(n, edit) for edit in range(4)]) for n in (200, 2000)]
        cases += [(f"A layer of {size:,} MB", [layer(base, size)]) for size in layers]
        for name, versions in cases:
            with bench.runner() as runner, job_peaks(runner) as peaks:
                started(runner, versions[0])
                times = []
                for dockerfile in versions:
                    write(runner.root, {"Dockerfile": dockerfile})
                    time.sleep(0.5)
                    start = time.perf_counter()
                    runner.run(ROOT / "pants", "dependencies", "package", "::")
                    times.append(time.perf_counter() - start)
                seconds, daemon = statistics.median(times[-3:]), max(map(peak_of, runner.pantsd()))
            print(f"| {name} | {seconds:.1f} s | {daemon} MB | {max(peaks)} MB |", flush=True)


if __name__ == "__main__":
    main()
