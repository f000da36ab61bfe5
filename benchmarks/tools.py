"""Each tool's way to build, push and test the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor

from benchmarks import model
from benchmarks.bench import ROOT, Bench, Runner, write


class Tool(ABC):
    name: str

    def __init__(
        self, bench: Bench, runner: Runner, base: str, remote_cache: str = "", team: str = "team"
    ) -> None:
        """Tools of one `team` share their part of the registry."""
        self.registry = f"{bench.registry}/{team}"
        self.bench, self.runner, self.base, self.remote_cache = bench, runner, base, remote_cache
        self.set_up()

    @abstractmethod
    def set_up(self) -> None: ...

    @abstractmethod
    def build_and_push(self) -> None: ...

    def use(self, commit: str) -> None:
        self.commit = commit
        write(self.runner.root, {"mori/n": self.bench.content(commit)})

    def with_tests(self) -> None:
        """Two at a time, one for each core, on the pytest that the base has."""

        def test(cell: model.Cell) -> None:
            mount = f"--volume={self.runner.root}/test_image.py:/test_image.py:ro"
            image = f"{self.registry}/{self.name.split()[0]}:{cell.name}"
            run = ("docker", "run", "--rm", "--pull=always", "--network=none", mount, image)
            self.runner.run(*run, "python3", "-m", "pytest", "/test_image.py")

        self.build_and_push()
        write(self.runner.root, {"test_image.py": model.TEST})
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(test, model.CELLS))


class Bake(Tool):
    name = "bake"

    def set_up(self) -> None:
        files = {"docker-bake.json": model.bake(self.registry)}
        write(self.runner.root, {"Dockerfile": model.factored(self.base), **files})

    def build_and_push(self) -> None:
        self.runner.run("docker", "buildx", "bake", "--allow=network.host", "--progress=plain")


class Loop(Tool):
    name = "loop on upstream's shape"

    def set_up(self) -> None:
        write(self.runner.root, {"Dockerfile": model.monolith(self.base)})

    def build_and_push(self) -> None:
        for cell in model.CELLS:
            image = f"{self.registry}/loop:{cell.name}"
            args = {**cell.args, "MORI_COMMIT": self.commit}
            flags = [f"--build-arg={name}={value}" for name, value in args.items()]
            flags += ["--network=host", "--provenance=false", "--progress=plain"]
            self.runner.run("docker", "build", *flags, "--tag", image, ".")
            self.runner.run("docker", "push", image)


class StockPants(Tool):
    name = "stock docker_image"

    def set_up(self) -> None:
        files = model.stock_pants_files(model.factored(self.base), self.registry)
        write(self.runner.root, files)
        variables = ["DOCKER_HOST", "DOCKER_CONFIG", "BUILDKIT_PROGRESS=plain"]
        variables += ["BUILDX_NO_DEFAULT_ATTESTATIONS=1"]
        extra = f"[docker]\nbuild_verbose = true\nenv_vars = {variables}"
        self.runner.configure_pants("pants.backend.docker", extra)

    def build_and_push(self) -> None:
        self.runner.run(ROOT / "pants", "publish", "::")


class Pinwheel(Tool):
    name, scoped = "Pinwheel", False

    def set_up(self) -> None:
        dockerfile = (model.monolith if self.scoped else model.factored)(self.base)
        write(self.runner.root, model.pinwheel_files(dockerfile, self.scoped))
        extra = ""
        if self.remote_cache:
            extra = f'remote_store_address = "{self.remote_cache}"\n'
            extra += "remote_cache_read = true\nremote_cache_write = true\n"
        extra += f'[pinwheel]\ncache_dir = "{self.runner.home}/cache"\nshared_store_write = true\n'
        extra += f'shared_store = "{self.registry}/store"'
        self.runner.configure_pants("pinwheel_pants", extra)

    def use(self, commit: str) -> None:
        self.commit = commit
        pin = f'repo = "{self.bench.pin}"\ncommit = "{commit}"\n[args]\ncommit = "MORI_COMMIT"\n'
        files = {"3rdparty/mori/pin.toml": pin, "3rdparty/mori/BUILD": "source_pin()"}
        write(self.runner.root, files)

    def build_and_push(self) -> None:
        self.runner.run(ROOT / "pants", "package", "::")

    def with_tests(self) -> None:
        """The goal builds and pushes too."""
        self.runner.run(ROOT / "pants", "test", "::")

    def release(self) -> None:
        flags = (f"--pinwheel-registries={self.registry}", "--pinwheel-publish-move-tags")
        self.runner.run(
            ROOT / "pants", *flags, "--pinwheel-publish-despite-unlocked", "publish", "::"
        )

    def list_targets(self) -> None:
        self.runner.run(ROOT / "pants", "list", "::")


class ScopedPinwheel(Pinwheel):
    name, scoped = "Pinwheel on upstream's shape, scoped", True
