"""The default flavor, with MoRI's own kernels, by Pinwheel and by bake: `benchmarks/run real`.

Each has an empty engine, and its own part of one registry. Bake builds the same Dockerfile, with
the same cache mounts and a registry cache. The base and the pins are there beforehand.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable

from benchmarks.bench import Bench, Runner, Sample, comparison
from pinwheel import disk
from pinwheel.engine import debian
from pinwheel.execute.image_tests import PYTEST_LOCK
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from support.nested import copy_repository  # type: ignore[import-not-found]

ARCHS = ("gfx942", "gfx950")
BUMP = "1.2.3.post1"
CASES = ("cold", "empty", "warm", "bump")
KERNEL = "mori/_jit-sources/src/ops/kernels/shmem_kernels.hip"
BASE = f"{debian.BOOTSTRAP_REPOSITORY}:trixie"


class Pinwheel:
    def __init__(self, bench: Bench, runner: Runner) -> None:
        self.bench, self.runner = bench, runner
        self.store = f"{bench.registry}/pinwheel/store"
        copy_repository(runner.root)
        runner.env.update(
            PANTS_LOCAL_STORE_DIR=str(runner.home / "pants"),
            PANTS_PINWHEEL_CACHE_DIR=str(runner.home / "cache"),
            PANTS_PINWHEEL_SHARED_STORE=self.store,
        )

    def pants(self, *args: str) -> str:
        return self.runner.run(self.runner.root / "pants", *args)

    def prepare(self) -> None:
        self.pants("bake", "docker:transfer")  # It fetches the pins.
        self.pants("--pinwheel-shared-store-write", "package", "//:rocm#base/debian724")

    def build_and_push(self) -> None:
        self.pants("--pinwheel-shared-store-write", "package", "docker:transfer")

    def build_from(self, source: Path) -> None:
        self.pants(f"--pinwheel-source=mori-wheel={source}", "package", "docker:transfer")

    def test(self) -> None:
        goals = ("package", "test", "docker:transfer", "tests/images:transfer")
        self.pants("--pinwheel-shared-store-write", *goals)

    def bump(self) -> None:
        self.pants("bump", f"--to={BUMP}", "3rdparty/mori-wheel")
        self.pants("bake", "docker:transfer")

    def layers(self) -> dict[str, int]:
        (file,) = self.runner.root.glob(f"dist/*{ARCHS[0]}.image.json")
        return self.layers_of(json.loads(file.read_text())["digest"])

    def layers_of(self, digest: str) -> dict[str, int]:
        manifest = Repository(names.parse(self.store)).manifest(digest)
        assert manifest
        return {layer["digest"]: layer["size"] for layer in manifest.json["layers"]}

    def moris_own_bytes(self) -> int:
        stages = ("mori-wheel/debian724", f"mori-kernels/debian724/{ARCHS[0]}")
        shutil.rmtree(self.runner.root / "dist")
        self.pants("package", *(f"//:rocm#{stage}" for stage in stages))
        files = self.runner.root.glob("dist/*.image.json")
        digests = (json.loads(file.read_text())["digest"] for file in files)
        return sum(size for digest in digests for size in self.layers_of(digest).values())


class Command(Pinwheel):
    """Without Pants, whose start an empty runner would pay for."""

    def build_from(self, source: Path) -> None:
        self.runner.env["PYTHONPATH"] = str(self.runner.root / "src/python")
        self.runner.env["PINWHEEL_CACHE"] = str(self.runner.home / "cache")
        build = (sys.executable, "-m", "pinwheel", "build", "docker/rocm.Dockerfile")
        flags = (f"--source=mori-wheel={source}", f"--shared-store={self.store}")
        self.runner.run(*build, "--target=transfer", *flags)


class Bake:
    def __init__(self, bench: Bench, runner: Runner, ours: Pinwheel) -> None:
        self.bench, self.runner, self.ours = bench, runner, ours
        self.images = f"{bench.registry}/bake/transfer"
        copy_repository(runner.root)
        runner.run("docker", "load", "--input", bench.folder / "base.tar")
        self.bump()

    def bump(self) -> None:
        """Takes the file and the pins that `pants bake` last wrote."""
        shutil.rmtree(self.runner.root / "dist", ignore_errors=True)
        shutil.copytree(self.ours.runner.root / "dist/bake", self.runner.root / "dist/bake")

    def bake(self, change: Callable[[dict[str, Any], str], None]) -> None:
        whole = json.loads((self.runner.root / "dist/bake/docker-bake.json").read_text())
        certificates = os.environ.get("SSL_CERT_FILE", os.devnull)
        for name, arch in zip(whole["group"]["default"]["targets"], ARCHS):
            target = whole["target"][name]
            target.update(network="host", tags=[f"{self.images}:{arch}"])
            target["secret"] = [f"id=ca-certificates,src={certificates}"]
            target["cache-from"] = [f"type=registry,ref={self.images}:cache-{arch}"]
            change(target, arch)
        (self.runner.root / "tuned.json").write_text(json.dumps(whole))
        flags = ("--file=tuned.json", "--allow=network.host", "--allow=fs=*", "--progress=plain")
        self.runner.run("docker", "buildx", "bake", *flags)

    def build_and_push(self) -> None:
        def change(target: dict[str, Any], arch: str) -> None:
            target["output"] = ["type=image,push=true,compression=zstd,oci-mediatypes=true"]
            target["cache-to"] = [f"{target['cache-from'][0]},mode=max,compression=zstd"]

        self.bake(change)

    def build_from(self, source: Path) -> None:
        def change(target: dict[str, Any], arch: str) -> None:
            target["output"] = ["type=image,compression=zstd,oci-mediatypes=true"]
            target["contexts"]["mori-wheel-src"] = str(source)

        self.bake(change)

    def test(self) -> None:
        def test(arch: str) -> None:
            mounts = (
                f"-v{self.bench.folder}/pytest:/pytest",
                f"-v{self.runner.root}/tests/images:/t",
            )
            env = (
                "-ePYTHONPATH=/pytest:/t",
                "-ePINWHEEL_FLAVOR=debian724",
                f"-ePINWHEEL_ARCH={arch}",
            )
            run = ("docker", "run", "--rm", "--pull=never", "--network=none", *mounts, *env)
            pytest = ("python3", "-m", "pytest", "-m", "not gpu", "/t/test_transfer.py")
            self.runner.run(*run, f"{self.images}:{arch}", *pytest)

        self.build_and_push()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(test, ARCHS))


class Race:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.source = bench, bench.folder / "mori-source"
        self.results: dict[tuple[str, str], list[Sample]] = defaultdict(list)

    def measure(self, case: str, tool: Pinwheel | Bake, action: Callable[[], object]) -> None:
        """An empty case only warms up."""
        name = "Pinwheel" if isinstance(tool, Pinwheel) else "bake"
        samples = self.results[case, name] if case else []
        with self.bench.measuring(tool.runner, samples):
            action()
        ending = re.findall(r"(?m)^(?:Critical path|Compiler caches).*", tool.runner.output)
        pulled = f"{samples[-1].pulled / 1e6:.0f} MB pulled"
        print(
            f"{case}: {name}, {samples[-1].seconds:.2f} s, {pulled}",
            *ending,
            sep="\n  ",
            file=sys.stderr,
        )

    def edit(self, case: str, tools: tuple[Pinwheel, Bake]) -> None:
        with (self.source / KERNEL).open("a") as file:
            file.write(f"__device__ int edit_{uuid.uuid4().hex};\n")
        for tool in tools:
            self.measure(case, tool, lambda: tool.build_from(self.source))  # noqa: B023

    def run(self, stack: ExitStack, cases: Collection[str]) -> list[str]:
        """Gives the figures that are no race."""
        ours = Pinwheel(self.bench, stack.enter_context(self.bench.runner()))
        ours.prepare()
        tools = ours, Bake(self.bench, stack.enter_context(self.bench.runner()), ours)
        (wheel,) = ours.runner.root.glob("dist/bake/pins/mori-wheel/*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.source)
        if "cold" in cases:
            for tool in tools:
                self.measure("Cold", tool, tool.build_and_push)
        else:
            _at_once(tool.build_and_push for tool in tools)
        before = ours.layers()
        starters = ((Pinwheel, "by Pants"), (Command, "by the command"))
        for kind, how in starters if "empty" in cases else ():
            with ExitStack() as other:
                new = kind(self.bench, other.enter_context(self.bench.runner()))
                empty = new, Bake(self.bench, other.enter_context(self.bench.runner()), ours)
                self.edit(f"Empty runner, one line of one kernel, {how}", empty)
        for case in ("", *["Warm, the same edit"] * 3) if "warm" in cases else ():
            self.edit(case, tools)
        return [self.bump(tools, before)] if "bump" in cases else []

    def bump(self, tools: tuple[Pinwheel, Bake], layers_before: Collection[str]) -> str:
        _at_once(tool.test for tool in tools)
        for tool in tools:
            tool.bump()
        for tool in tools:
            self.measure("Warm, a MoRI bump with tests", tool, tool.test)
        ours = tools[0]
        pulled = sum(size for digest, size in ours.layers().items() if digest not in layers_before)
        print(f"After the bump a user pulls {pulled} bytes.", file=sys.stderr)
        return f"After the bump a user pulls {pulled} bytes; MoRI's are {ours.moris_own_bytes()}."


def _at_once(actions: Iterable[Callable[[], None]]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda action: action(), actions))


def prepare(bench: Bench) -> None:
    with bench.runner() as runner, (bench.folder / "log").open("wb") as log:
        debian.bootstrap("trixie", disk.default_cache(), runner.home / "root.tar", log)
        runner.run("docker", "import", runner.home / "root.tar", BASE)
        runner.run("docker", "save", "--output", bench.folder / "base.tar", BASE)
    install = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--requirement")
    subprocess.run([*install, PYTEST_LOCK, "--target", bench.folder / "pytest"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    cases = parser.parse_args().only
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        prepare(bench)
        figures = (race := Race(bench)).run(stack, cases)
    print(comparison(race.results), *figures, sep="\n")


if __name__ == "__main__":
    main()
