"""Builds this repository's own Dockerfile, flavors and pins, with stand-ins given as build args."""

import ast
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pinwheel import disk
from pinwheel.builder import contents
from pinwheel.builder.engine import stored_name
from pinwheel.dockerfile import document
from pinwheel.graph.units import Units
from pinwheel.release import bases, inputs, preflight, stages
from pinwheel.release.flavors import load_flavor
from pinwheel.release.recipe import Recipe, plan
from pinwheel.release.results import Settings
from pinwheel.release.session import Session
from pinwheel.sources.pins import load_pin
from rehearsal import images, packages
from rehearsal.repositories import make_repositories
from support.building import Workspace
from support.files import ROOT, git, write

DOCKERFILE = "docker/rocm.Dockerfile"
# Debian's compiler has no gfx950.
WHEEL_ARCHS = ("gfx90a", "gfx942")


def recipe(**additions):
    """`additions` holds text for the end of a flavor's file."""
    flavors = [
        load_flavor(_name(path), path.read_bytes() + additions.get(path.stem, "").encode())
        for path in sorted(ROOT.glob("docker/flavors/*.toml"))
    ]
    pins = []
    for path in sorted(ROOT.glob("3rdparty/*/pin.toml")):
        files = {_name(file): file.read_bytes() for file in (path, *path.parent.glob("patches/*"))}
        pins.append(load_pin(_name(path), files))
    return Recipe(
        document.load((ROOT / DOCKERFILE).read_bytes(), DOCKERFILE),
        _build_args(),
        flavors=tuple(flavors),
        pins=tuple(pins),
    )


def _build_args():
    nodes = ast.walk(ast.parse((ROOT / "BUILD").read_text()))
    (given,) = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "build_args")
    return ast.literal_eval(given)


def _name(path):
    return path.relative_to(ROOT).as_posix()


class Rehearsal:
    def __init__(self, engine, home, served, url):
        self.engine, self.home, self.url, self.recipe = engine, home, url, recipe()
        self.flavors = {flavor.name: flavor for flavor in self.recipe.flavors}
        self.built = {}  # The last build's stages, and the seconds that each took.

        # The usual cache has this one, from the debian flavor.
        (toolchain,) = self._build({}, ["debian-toolchain/debian"], disk.default_cache())
        engine.run("tag", stored_name(toolchain.identity), images.TOOLCHAIN)

        self._stand_ins = Workspace(home / "stand-ins", engine, home / "cache")
        images.write_context(self._stand_ins.root)
        repositories = self._stand_ins.build("repositories").identity
        with contents.output_of(engine, f"FROM {stored_name(repositories)}\n", home) as tar:
            for member in filter(lambda member: member.isreg(), tar):
                write(served, {member.name: tar.extractfile(member).read()})
        for flavor in self.recipe.flavors:
            _write_indexes(served / "python", flavor)
        self.repositories = make_repositories(home / "git", served, url)

    def session(self, cache=None):
        cache = cache or self.home / "cache"
        return Session(Settings(ROOT, cache, self.home / "logs", uuid.uuid4().hex), self.engine)

    def build(self, flavor, *addresses, **args):
        """The result for each address, at the repositories' latest commits."""
        own = self.flavors[flavor].args
        given = {
            "BASE_IMAGE": self._stand_in(
                "plain" if own.get("ROCM_SETUP") == "pip-sdk" else "vendor"
            ),
            "GO_IMAGE": self._stand_in("go", args.get("ENABLE_MOONCAKE") != "0"),
            "RUST_IMAGE": self._stand_in("rust", args.get("ENABLE_RUST") != "0"),
            "GPU_ARCHS": ";".join(WHEEL_ARCHS),
            "PYTHON_VERSION": "3.13",
            "IMAGE_TOOLS": "tabulate",
            "BROADCOM_URL": f"{self.url}/broadcom",
            "RADEON_URL": f"{self.url}/radeon",
            **{f"{kind}_INDEX_URL": f"{self.url}/python" for kind in ("ROCM", "TORCH", "TRITON")},
        }
        remote = set(re.findall(r"^ARG (\w+)=\S*://", self.recipe.dockerfile.text, re.MULTILINE))
        remote.update(name for name, value in own.items() if "://" in value)
        assert remote <= given.keys(), "tests reach no vendor's server"
        for pin in self.recipe.pins:
            if repo := self.repositories.get(pin.name):
                given[pin.args["repo"]] = str(repo)
                given[pin.args["commit"]] = git(repo, "rev-parse", "HEAD")
        return self._build({**given, **args}, addresses)

    def _stand_in(self, stage, needed=True):
        if not needed:
            return f"localhost/no-{stage}"
        return stored_name(self._stand_ins.build(stage).identity)

    def _build(self, args, addresses, cache=None):
        planned, session = plan(self.recipe, args), self.session(cache)
        labels = [stage.label for stage in self.recipe.dockerfile.stages]
        preflight.check(planned.closure(addresses), DOCKERFILE, labels)
        units, jobs, cores = Units(planned).closure(list(addresses)), {}, threading.Semaphore(2)

        def build(unit):
            needs = {ref: jobs[ref.name].result() for ref in unit.needs if ref.kind == "stage"}
            for ref, base in bases.bases_of(unit).items():
                assert ref.name.startswith("localhost/"), "tests pull nothing"
                needs[ref] = bases.acquire_base(session, base)
            for ref, pin in inputs.pins_of(unit).items():
                assert Path(pin.location).is_dir(), f"{pin.name} has no stand-in"
                needs[ref] = inputs.fetch_pin(session, pin)
            with cores:
                return stages.build_stage(session, unit, ".", needs)

        with ThreadPoolExecutor(len(units)) as pool:
            for unit in units:
                jobs[unit.root.name] = pool.submit(build, unit)
        results = {name: job.result() for name, job in jobs.items()}
        self.built = {name.split("/")[0]: r.seconds for name, r in results.items() if r.seconds}
        print("Built:", ", ".join(f"{name} {took:.0f} s" for name, took in self.built.items()))
        return [results[address] for address in addresses]


def _write_indexes(folder, flavor):
    torch = flavor.args.get("TORCH_PACKAGES", "").split()
    if version := flavor.args.get("ROCM_SDK_VERSION"):
        packages.pip_sdk(folder, version, torch, flavor.architectures)
    elif torch:
        packages.torch_stack(folder, torch, "triton-rocm==3.6.0")
    packages.triton_stack(folder, flavor.args.get("TRITON_PACKAGES", "").split())
