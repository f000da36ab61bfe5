"""The times of a locked toolchain, beside those that BuildKit's `rewrite-timestamp` gives it."""

import json
import re
import tarfile
import time

import pytest

from pinwheel.engine.client import stored_name
from support.building import steps_that_ran
from support.drivers import own_builder_only
from support.engines import containerd_only
from support.files import write
from support.layers import EVERY_KIND_OF_FILE
from support.lock_fixtures import *  # noqa: F403
from support.lock_fixtures import EPOCH, PIP, SOURCE
from support.locking import INSTALLER
from support.slow import full, full_only

APT = "apt-get update && apt-get install -y tool && rm -rf /var/lib/apt/lists/*"
# A toolchain's steps, and whether its last RUN can lower all of its own times.
SHAPES = {
    "every kind of file": (
        f"""COPY make.py /usr/local/bin/
        {SOURCE}
        RUN {PIP} alpha
        RUN --mount=type=tmpfs,target=/not/there --mount=source=make.py,target=/opt/in/make.py \\
            echo first > /first && {APT} && python3 /opt/in/make.py files text \\
            && ln -s nowhere /out/new && ln /first /out/linked \\
            && rm -r /etc/motd /usr/share/doc && mkdir /usr/share/doc
        WORKDIR /work""",
        True,
    ),
    "a change that keeps a file's size and time": (
        f"""RUN echo one > /file && python3 -c 'import os; \\
            os.utime("/file", (int(os.environ["SOURCE_DATE_EPOCH"]),) * 2)'
        RUN {PIP} alpha && echo two > /file""",
        True,
    ),
    "another user": (f"USER nobody\nRUN {PIP} --no-compile --target /tmp/own alpha", False),
    "no find": (f"RUN {PIP} alpha && rm /usr/bin/find", False),
    "a sealed last step": (f"RUN {PIP} alpha\nRUN --network=none echo last > /last", False),
    "a cache mount": (f"RUN --mount=type=cache,target=/objects {PIP} alpha", False),
}


def toolchain_of(project, *flags):
    """Its digest, and that of each layer as it is stored and uncompressed."""
    targets = ("--target=toolchain", "--target=app")
    said = project.pinwheel("build", "Dockerfile", *targets, EPOCH, "--format=json", *flags)
    digest, archive = said.json["images"][0]["digest"], project.home / "saved.tar"
    project.engine.run("save", f"--output={archive}", stored_name(digest))
    with tarfile.open(archive) as saved:
        (manifest,) = json.load(saved.extractfile("manifest.json"))
        config = json.load(saved.extractfile(manifest["Config"]))
    return digest, manifest["Layers"], config["rootfs"]["diff_ids"]


@containerd_only("keeps no compressed layers")
@own_builder_only("lowers all times itself")
@pytest.mark.parametrize(
    ("shape", "compression"),
    [
        ("every kind of file", "zstd"),
        pytest.param("every kind of file", "gzip", marks=full),
        *(pytest.param(shape, "zstd", marks=full) for shape in [*SHAPES][1:]),
    ],
)
def test_a_toolchain_gets_the_layers_that_buildkit_would_write_twice(
    project, nonce, shape, compression
):
    steps, is_written_once = SHAPES[shape]
    app = "FROM toolchain AS app\nRUN --network=none true"
    text = f"FROM {INSTALLER} AS toolchain\nLABEL test={nonce}\n{steps}\n{app}"
    project.write(text, {"make.py": EVERY_KIND_OF_FILE})
    project.lock()
    flags = ("--offline", f"--compression={compression}", "--no-cache")
    listing = ("images", "--quiet", f"--filter=label=test={nonce}")
    before = {*project.engine.run(*listing).split()}
    digest, blobs, archives = toolchain_of(project, *flags)
    # No image with a layer that had to be written again is left in the engine.
    assert len({*project.engine.run(*listing).split()} - before) == 2
    assert toolchain_of(project, *flags)[0] == digest

    # With builders, BuildKit makes every layer.
    write(project.root, {"pants.toml": "[pinwheel]\nbuilders = { local = 1 }"})
    _, their_blobs, their_archives = toolchain_of(project, *flags)
    assert archives == their_archives
    # Pinwheel compresses to other bytes than BuildKit.
    last_run = -2 if "WORKDIR" in steps else -1
    assert (blobs[last_run] == their_blobs[last_run]) == is_written_once


@pytest.mark.parametrize(
    "first_steps",
    [
        "COPY <<EOF /usr/local/bin/script\ntext\nEOF",
        *full_only("WORKDIR /new", "RUN --network=none echo > /new"),
    ],
)
def test_a_step_that_was_cached_before_the_lock_leaves_no_time(project, first_steps):
    project.write(
        f"FROM {INSTALLER} AS base\n{first_steps}\nFROM base AS toolchain\nRUN {PIP} alpha\n"
        "FROM toolchain AS app\nRUN --network=none true"
    )
    project.lock()
    project.build(EPOCH)
    time.sleep(2)
    # As if a colleague had locked it again.
    lock, now = project.root / "Dockerfile.lock", time.strftime("%FT%TZ", time.gmtime())
    lock.write_text(re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z", now, lock.read_text()))
    digest = project.build(EPOCH)
    assert "toolchain" in project.said.json["built"]
    assert project.build(EPOCH, "--no-cache") == digest


@full
def test_the_shell_at_a_failed_step_runs_no_earlier_step_again(project):
    steps = f"WORKDIR /new\nRUN {PIP} alpha && echo RAN first\nRUN --network=none true"
    app = "FROM toolchain AS app\nRUN --network=none true"
    project.write(text := f"FROM {INSTALLER} AS toolchain\n{steps}\n{app}")
    project.lock()
    project.write(text.replace("true", "false", 1))
    project.forget()
    said = project.pinwheel("build", "Dockerfile", EPOCH, "--shell-on-failure", status=1).stderr
    assert "a shell at this step is ready" in said
    (log,) = project.home.glob("cache-1/logs/*/toolchain_shell.log")
    assert steps_that_ran(log.parent) == ["first"]
