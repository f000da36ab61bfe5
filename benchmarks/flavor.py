"""The real `debian` flavor, by Pinwheel and by bake: `benchmarks/run flavor`."""

from __future__ import annotations

import json
import re
import shutil
import statistics
import tempfile
import uuid
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import ROOT, Bench, Runner, Sample, write
from pinwheel import disk
from pinwheel.engine import debian

BAKE = ("docker", "buildx", "bake", "--file=dist/bake/docker-bake.json", "--allow=network.host")
COMMANDS: dict[str, tuple[str | Path, ...]] = {
    "Pinwheel": (ROOT / "pants", "package", "docker:probe"),
    "bake": (*BAKE, "--set=probe*.output=type=image,compression=zstd"),
}


def set_up(runner: Runner, base: Path) -> None:
    for folder in ("3rdparty", "docker", "src/hip"):
        shutil.copytree(
            ROOT / folder, runner.root / folder, ignore=shutil.ignore_patterns("python")
        )
    stages = re.findall(r"(?ms)^dockerfile_stages\(.*?^\)", (ROOT / "BUILD").read_text())
    write(runner.root, {"BUILD": stages[0]})
    options = f'[pinwheel]\ncache_dir = "{runner.home}/cache"\nflavors = "debian"'
    runner.configure_pants("pinwheel_pants", options)
    runner.run("docker", "import", base, f"{debian.BOOTSTRAP_REPOSITORY}:trixie")
    runner.run(ROOT / "pants", "bake", "docker:probe")  # Also fetches the pin and starts pantsd.
    # These engines have only the host's network, and bake's --set cannot ask for it.
    file = runner.root / "dist/bake/docker-bake.json"
    whole = json.loads(file.read_text())
    for target in whole["target"].values():
        target["network"] = "host"
    file.write_text(json.dumps(whole))


def main() -> None:
    results: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        with (bench.folder / "log").open("wb") as log:
            debian.bootstrap("trixie", disk.default_cache(), bench.folder / "base.tar", log)
        for tool, command in COMMANDS.items():
            with bench.runner() as runner:
                set_up(runner, bench.folder / "base.tar")
                for case in ("Cold", *["Nothing changed"] * 3, *["An edit of `rocm_probe`"] * 3):
                    if "edit" in case:
                        text = f"EDIT = {uuid.uuid4().hex!r}\n"
                        write(runner.root, {"src/hip/rocm_probe/rocm_probe/edit.py": text})
                    with bench.measuring(runner, results[case, tool]):
                        runner.run(*command)
    print(f"| Case | {' | '.join(COMMANDS)} |\n|---|---|---|")
    for case in dict.fromkeys(case for case, _ in results):
        times = (statistics.median(s.seconds for s in results[case, tool]) for tool in COMMANDS)
        print(f"| {case} | {' | '.join(f'{seconds:.2f} s' for seconds in times)} |")


if __name__ == "__main__":
    main()
