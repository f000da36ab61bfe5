"""The default flavor, with MoRI's own kernels, as Pinwheel and as bake build and test it.

Each has its own engine, and its own part of one registry. Bake builds the same Dockerfile, with
the same cache mounts and a registry cache. It is handed the base and the pins.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable

from benchmarks.bench import Bench, Runner, Sample, write
from pinwheel import disk
from pinwheel.engine import debian
from pinwheel.execute.image_tests import PYTEST_LOCK
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from support.nested import copy_repository  # type: ignore[import-not-found]

ARCHS = ("gfx942", "gfx950")
MORI = "3rdparty/mori-wheel"
KERNEL = "mori/_jit-sources/src/ops/kernels/shmem_kernels.hip"
TEST = "tests/images/test_transfer.py"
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
        self.write_bake_file()
        self.pants("--pinwheel-shared-store-write", "package", "//:rocm#base/debian724")

    def build_and_push(self) -> None:
        self.pants("--pinwheel-shared-store-write", "package", "docker:transfer")

    def build_from(self, source: Path) -> None:
        self.pants(f"--pinwheel-source=mori-wheel={source}", "package", "docker:transfer")

    def test(self, source: Path | None = None) -> None:
        """Nothing that is built from a `source` may be shared."""
        how = (
            f"--pinwheel-source=mori-wheel={source}" if source else "--pinwheel-shared-store-write"
        )
        self.pants(how, "test", "package", "docker:transfer", "tests/images:transfer")

    def test_without_sharing(self) -> None:
        self.pants("test", "package", "docker:transfer", "tests/images:transfer")

    def use_remote_cache(self, address: str) -> None:
        self.runner.env.update(
            PANTS_REMOTE_STORE_ADDRESS=address,
            PANTS_REMOTE_CACHE_READ="true",
            PANTS_REMOTE_CACHE_WRITE="true",
        )

    def unpack_mori(self, folder: Path) -> None:
        (wheel,) = self.runner.root.glob("dist/bake/pins/mori-wheel/*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)

    def bump(self, pin: str, version: str) -> None:
        self.pants("bump", f"--to={version}", pin)

    def write_bake_file(self) -> None:
        """It fetches the pins too."""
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

    def pinwheel(self, verb: str, *args: str) -> None:
        self.runner.env["PYTHONPATH"] = str(self.runner.root / "src/python")
        self.runner.env["PINWHEEL_CACHE"] = str(self.runner.home / "cache")
        command = (sys.executable, "-m", "pinwheel", verb, "docker/rocm.Dockerfile")
        self.runner.run(*command, *args, "--target=transfer", f"--shared-store={self.store}")

    def build_from(self, source: Path) -> None:
        self.pinwheel("build", f"--source=mori-wheel={source}")

    def test(self, source: Path | None = None) -> None:
        how = f"--source=mori-wheel={source}" if source else "--shared-store-write"
        self.pinwheel("test", TEST, how)

    def use_remote_cache(self, address: str) -> None:
        """Its passes are in the shared store."""


class Bake:
    def __init__(self, bench: Bench, runner: Runner, ours: Pinwheel) -> None:
        self.bench, self.runner, self.ours = bench, runner, ours
        self.images = f"{bench.registry}/bake/transfer"
        copy_repository(runner.root)
        runner.run("docker", "load", "--input", bench.folder / "base.tar")
        self.take_bake_file()

    def take_bake_file(self) -> None:
        """With the pins, as `pants bake` last wrote it."""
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

    def test(self, source: Path | None = None) -> None:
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
            pytest = (
                "python3",
                "-m",
                "pytest",
                "-omarkers=gpu",
                "-mnot gpu",
                "/t/test_transfer.py",
            )
            self.runner.run(*run, f"{self.images}:{arch}", *pytest)

        if source:
            self.build_from(source)
        else:
            self.build_and_push()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(test, ARCHS))


class Race:
    """The samples of both, by case."""

    def __init__(self) -> None:
        self.results: dict[tuple[str, str], list[Sample]] = defaultdict(list)

    def measure(self, case: str, tool: Pinwheel | Bake, action: Callable[[], object]) -> None:
        """An empty case only warms up."""
        name = "Pinwheel" if isinstance(tool, Pinwheel) else "bake"
        samples = self.results[case, name] if case else []
        with tool.bench.measuring(tool.runner, samples):
            action()
        ending = re.findall(r"(?m)^(?:Critical path|Compiler caches).*", tool.runner.output)
        last = samples[-1]
        figures = f"{last.seconds:.2f} s, {last.pulled / 1e6:.0f} MB pulled, {last.tests} tests"
        figures += f", {last.step_seconds:.1f} s of a core in steps and tests"
        figures += f", {last.daemon_seconds:.1f} in the daemons, {last.busy_seconds:.1f} in all"
        figures += f", {last.engine_seconds:.2f} s with a request in the engine"
        print(f"{case}: {name}, {figures}", *ending, sep="\n  ", file=sys.stderr)
        if folder := os.environ.get("PINWHEEL_BENCHMARK_OUTPUT"):
            write(Path(folder), {f"{case} {name} {len(samples)}": tool.runner.output})


def edit_kernel(source: Path) -> None:
    with (source / KERNEL).open("a") as file:
        file.write(f"__device__ int edit_{uuid.uuid4().hex};\n")


def at_once(actions: Iterable[Callable[[], None]]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda action: action(), actions))


def prepare(bench: Bench) -> None:
    with bench.runner() as runner, (bench.folder / "log").open("wb") as log:
        debian.bootstrap("trixie", disk.default_cache(), runner.home / "root.tar", log)
        runner.run("docker", "import", runner.home / "root.tar", BASE)
        runner.run("docker", "save", "--output", bench.folder / "base.tar", BASE)
    install = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--requirement")
    subprocess.run([*install, PYTEST_LOCK, "--target", bench.folder / "pytest"], check=True)
