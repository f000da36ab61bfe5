"""The engines of the tests, and the small base images that they start from."""

import fcntl
import itertools
import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import pytest

from pinwheel import disk
from pinwheel.engine import debian, discovery
from pinwheel.engine.client import stored_name
from pinwheel.engine.private import PrivateEngine
from pinwheel.errors import PinwheelError
from support import drivers
from support.building import Workspace
from support.conda import conda_program
from support.disks import mount_in_memory, own_disk
from support.files import write
from support.slow import IS_FULL

BUSYBOX, PYTHON = "localhost/pinwheel-test/busybox:1", "localhost/pinwheel-test/python:1"
DEBIAN, GCC = "localhost/bootstrap/debian:trixie", "localhost/pinwheel-test/gcc:1"
DOCKER_PACKAGES = ["containerd", "docker-buildx", "docker-cli", "docker.io"]
CLASSIC = {"features": {"containerd-snapshotter": False}, "storage-driver": "overlay2"}
# With it, each engine that a test does not set up in a way of its own has the classic image store.
ON_CLASSIC = os.environ.get("PINWHEEL_TEST_IMAGE_STORE") == "classic"

# The path of a dockerd that was built by hand. Each engine with no set-up of its own then runs that.
DOCKERD = os.environ.get("PINWHEEL_TEST_DOCKERD")
BY_HAND = "by-hand"  # In place of a suite.

_IN_MEMORY = "4g"  # The most that an engine may hold there. The long matrix needs a real disk.
_machines = []  # The engine that `machines_engine` has given.

_BASES = """
    FROM localhost/bootstrap/debian:trixie AS python
    RUN apt-get update && apt-get install -y --no-install-recommends busybox-static python3 \\
        && rm -rf /var/lib/apt/lists/*

    FROM python AS links
    RUN --network=none mkdir -p /out/bin /out/tmp && cp /usr/bin/busybox /out/bin/ \\
        && for name in $(busybox --list | grep -vx busybox); do ln -s busybox /out/bin/$name; done

    FROM scratch AS busybox
    COPY --from=links /out/ /

    FROM localhost/bootstrap/debian:trixie AS git
    RUN apt-get update && apt-get install -y --no-install-recommends git libseccomp2 \\
        && rm -rf /var/lib/apt/lists/*
"""
_COMPILER = """
    FROM localhost/bootstrap/debian:trixie AS gcc
    RUN apt-get update && apt-get install -y --no-install-recommends ccache gcc libc6-dev \\
        && rm -rf /var/lib/apt/lists/*
"""


def unavailable(reason):
    """A developer may have no engine. CI must not pass by skipping."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def containerd_only(reason):
    return pytest.mark.skipif(ON_CLASSIC, reason=f"the classic store {reason}")


needs_waves = pytest.mark.skipif(
    ON_CLASSIC or drivers.ON_DRIVER, reason="only the containerd store's own builder has waves"
)


def _shared_cache():
    parts = [*([BY_HAND] if DOCKERD else []), *(["classic"] if ON_CLASSIC else [])]
    return disk.default_cache().joinpath(*parts)


def _programs(suite):
    """The folder of an engine's programs, which all such engines share. Some start offline."""
    if suite == "trixie":
        return PrivateEngine(disk.default_cache()).install()
    packages = {debian.host_suite(): ["runc"], "forky": DOCKER_PACKAGES}
    forky = debian.unpack(packages, disk.default_cache() / "tools/docker-forky")
    if suite == "forky":
        return forky
    own = disk.default_cache() / f"tools/docker-{BY_HAND}-{os.stat(DOCKERD).st_mtime_ns}"
    with disk.locked(own.with_name(f"{own.name}.lock")):
        if not own.exists():
            disk.remove_tree(new := own.with_name(f"{own.name}.new"))
            shutil.copytree(forky, new, symlinks=True, copy_function=os.link)
            tini = debian.unpack({"trixie": ["tini"]}, disk.default_cache() / "tools/tini-trixie")
            for path, program in {
                "usr/bin/docker-init": tini / "usr/bin/tini-static",
                "usr/sbin/dockerd": DOCKERD,
                "usr/bin/docker": conda_program("docker-cli", "29", "docker"),
                "usr/libexec/docker/cli-plugins/docker-buildx": conda_program(
                    "docker-buildx", "0.34"
                ),
            }.items():
                (new / path).unlink()
                shutil.copy(program, new / path)
            new.rename(own)
    return own


def engine_at(cache, suite="trixie", daemon=None):
    if suite == "trixie" and DOCKERD and daemon is None:
        suite = BY_HAND
    daemon = CLASSIC if daemon is None and ON_CLASSIC else daemon or {}
    if suite == BY_HAND:  # The host's runc may be too old for what Docker 29 asks by default.
        features = {"containerd-snapshotter": True, **daemon.get("features", {})}
        daemon = {**daemon, "features": {**features, "time-namespaces": False}}
    private = PrivateEngine(cache, suite, daemon)
    programs = _programs(suite)
    private.home.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (private.home / "programs").symlink_to(programs)
    return private


def forky_plugin(name):
    """buildx or Compose from Debian forky, where they are far newer than the private engine's."""
    folder = debian.unpack(
        {"forky": [f"docker-{name}"]}, disk.default_cache() / f"tools/{name}-forky"
    )
    return folder / f"usr/libexec/docker/cli-plugins/docker-{name}"


def machines_engine(scratch):
    """The engine that `./pants package` uses here. It builds the tests' bases, and keeps them."""
    cache = _shared_cache()
    try:
        if ON_CLASSIC or DOCKERD:
            engine_at(cache).start()
        engine = discovery.connect("private" if ON_CLASSIC or DOCKERD else "auto", cache)
        workspace = Workspace(scratch, engine, cache)
        write(workspace.root, {"Dockerfile": _BASES})
        for stage, name in (("python", PYTHON), ("busybox", BUSYBOX)):
            engine.run("tag", stored_name(workspace.build(stage).identity), name)
        if drivers.ON_DRIVER:
            drivers.host_builders_on(engine, stored_name(workspace.build("git").identity))
    except PinwheelError as error:
        unavailable(f"needs a Docker engine: {error}")
    _machines[:] = [engine]
    return engine


@contextmanager
def borrowed_engine(machines):
    """An engine that has only the bases, and that no other test uses meanwhile.

    Each image and cached step slows every later build, so tests leave none in the machine's engine.
    """
    if not discovery.can_be_private():
        yield machines
        return
    with ExitStack() as stack:
        for number in itertools.count():
            # The socket of an SSH mount lies below it, and such a path has at most 107 bytes.
            home = _shared_cache() / f"tools/{'disk' if IS_FULL else 'test'}-engine-{number}"
            with suppress(BlockingIOError):
                stack.enter_context(_turn(home.with_suffix(".lock")))
                break
        if not IS_FULL and not home.is_mount():
            mount_in_memory(home, _IN_MEMORY)
        private = engine_at(home)
        private.start()
        _keep_only_bases(private.engine)
        for name in (DEBIAN, PYTHON, BUSYBOX):
            copy_image(machines, private.engine, name)
        yield private.engine


@contextmanager
def _turn(lock):
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _keep_only_bases(engine):
    if containers := engine.run("ps", "--all", "--quiet").split():
        engine.attempt("rm", "--force", "--volumes", *containers)
    bases = {
        name
        for base in engine.images([DEBIAN, PYTHON, BUSYBOX, GCC])
        for name in base.tags
        if name in (DEBIAN, PYTHON, BUSYBOX, GCC, stored_name(base.id))
    }
    listed = engine.run("images", "--all", "--format={{.Repository}}:{{.Tag}}").split()
    engine.untag(*(name for name in listed if name not in bases and "<none>" not in name))
    engine.run("image", "prune", "--force")
    engine.run("builder", "prune", "--all", "--force")
    drivers.prune_builder_beside(engine)


def copy_image(source, engine, name):
    there, here = source.image(name), engine.image(name)
    if here is None or here.id != there.id:
        save = [source.docker, "save", name]
        with subprocess.Popen(save, env=source.env, stdout=subprocess.PIPE) as saved:
            load = [engine.docker, "load", "--quiet"]
            subprocess.run(load, env=engine.env, stdin=saved.stdout, check=True)
    engine.keep(name)


def compiler_image(engine, scratch):
    """Debian with gcc and ccache."""
    workspace = Workspace(scratch, machines := _machines[0], _shared_cache())
    write(workspace.root, {"Dockerfile": _COMPILER})
    machines.run("tag", stored_name(workspace.build().identity), GCC)
    copy_image(machines, engine, GCC)
    return GCC


def as_users_docker(engine, scratch):
    """The environment in which plain `docker` reaches this engine."""
    if not engine.overrides:
        return {}
    plugins = {"cliPluginsExtraDirs": [str(Path(engine.buildx[0]).parent)]}
    write(scratch, {"config.json": json.dumps(plugins)})
    return {
        "DOCKER_HOST": dict(engine.overrides)["DOCKER_HOST"],
        "DOCKER_CONFIG": str(scratch),
        "PATH": f"{Path(engine.docker).parent}{os.pathsep}{os.environ['PATH']}",
    }


@contextmanager
def private_engine(cache, suite="trixie", daemon=None):
    """A second engine, empty, which is removed afterwards. Debian forky has Docker 28."""
    if not discovery.can_be_private():
        unavailable("the private engine needs root on Debian")
    with nullcontext() if IS_FULL or cache.exists() else own_disk(cache, _IN_MEMORY):
        private = engine_at(cache, suite, daemon)
        try:
            yield private
        finally:
            drivers.remove_builder_beside(private.host)
            private.remove()
