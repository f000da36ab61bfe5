"""Steps that compare file times, as `make` does, held against `docker build --no-cache`."""

import os
import time

import pytest

from pinwheel.builder.engine import stored_name
from support.building import plain_build
from support.engines import BUSYBOX
from support.files import write
from support.runs import EPOCH

MAKE = "[ ! {0}/in -nt /out ] || cp {0}/in /out"
WAYS = {
    "copied": "COPY --from=src / /s/\nRUN --network=none " + MAKE.format("/s"),
    "mounted": "RUN --network=none --mount=from=src,target=/m " + MAKE.format("/m"),
    "passed on": "COPY --from=relay / /s/\nRUN --network=none " + MAKE.format("/s"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_step_sees_no_epoch_but_the_image_has_it(workspace, nonce, way):
    text = f"""
FROM scratch AS src
COPY in /
FROM scratch AS relay
COPY --from=src / /
FROM {BUSYBOX}
RUN --network=none echo old > /out && touch -d 2020-01-01 /out
{WAYS[way]}
"""
    write(workspace.root, {"Dockerfile": text, "in": nonce})
    args = {"SOURCE_DATE_EPOCH": EPOCH}
    first = workspace.build(args=args)
    flags = ("--no-cache", f"--build-arg=SOURCE_DATE_EPOCH={EPOCH}")
    expected = plain_build(workspace.engine, workspace.root, *flags)
    assert workspace.files(first) == expected
    assert expected["out"][-1] == nonce.encode()
    argv = ("run", "--rm", "--network=none", stored_name(first.identity), "stat", "-c%Y", "/out")
    assert workspace.engine.run(*argv).strip() == EPOCH


@pytest.mark.parametrize("source", ["", "--from=src "], ids=["directly", "through a stage"])
@pytest.mark.parametrize(("age", "made"), [(-60, "checked in"), (60, "source")])
def test_context_files_keep_their_order(workspace, nonce, source, age, made):
    text = f"""
        FROM scratch AS src
        COPY . /
        FROM {BUSYBOX}
        COPY {source}. /
        RUN --network=none {MAKE.format("")}
    """
    files = {"Dockerfile": text, "in": "source", "out": "checked in", "nonce": nonce}
    write(workspace.root, files)
    os.utime(workspace.root / "in", (time.time() - 1000,) * 2)
    os.utime(workspace.root / "out", (time.time() - 1000 - age,) * 2)
    assert workspace.read(workspace.build(), "/out") == made
    assert plain_build(workspace.engine, workspace.root, "--no-cache")["out"][-1] == made.encode()
