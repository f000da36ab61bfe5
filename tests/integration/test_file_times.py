"""Steps that compare file times, as `make` does, held against `docker build --no-cache`."""

import os
import time

import pytest

from pinwheel.cache.local import Store
from pinwheel.engine.client import stored_name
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


def test_the_order_of_two_files_outlasts_a_cached_copy(workspace, nonce):
    text = f"FROM {BUSYBOX}\nCOPY in /\nCOPY out other /\nRUN --network=none {MAKE.format('')}"
    write(workspace.root, {"Dockerfile": text, "in": nonce, "out": "checked in"})
    os.utime(workspace.root / "out", (time.time() - 60,) * 2)
    for other in "12":
        write(workspace.root, {"other": other})
        assert workspace.read(workspace.build(), "/out") == nonce


def test_old_files_that_no_step_sees_get_the_epoch(workspace, nonce):
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nCOPY in /", "in": nonce})
    os.utime(workspace.root / "in", (1e9, 1e9))
    image = stored_name(workspace.build(args={"SOURCE_DATE_EPOCH": "1700000000"}).identity)
    argv = ("run", "--rm", "--network=none", image, "stat", "-c%Y", "/in")
    assert workspace.engine.run(*argv) == "1700000000\n"


@pytest.mark.parametrize(
    ("target", "after_revert"),
    [("/build", "1"), ("/root/.cache/ccache", "3"), ("/ccache-demo/build", "1")],
)
def test_a_cache_mount_outlasts_an_edit_but_not_a_revert(workspace, nonce, target, after_revert):
    text = f"""
        FROM {BUSYBOX}
        COPY in /
        ARG N
        RUN --network=none --mount=type=cache,id={nonce},target={target} \\
            echo >> {target}/runs && wc -l < {target}/runs > /runs
    """
    runs = []
    for number, content in enumerate("aba"):
        write(workspace.root, {"Dockerfile": text, "in": content + nonce})
        runs.append(workspace.read(workspace.build(args={"N": str(number)}), "/runs").strip())
    assert runs == ["1", "2", after_revert]


def test_what_0_1_stored_is_built_again_only_if_a_step_could_compare_times(workspace, nonce):
    text = f"""
        FROM {BUSYBOX} AS one
        COPY in /
        RUN --network=none echo RAN one && cp /in /out
        FROM {BUSYBOX} AS two
        COPY in out /
        RUN --network=none echo RAN two && {MAKE.format("")}
        FROM {BUSYBOX}
        COPY --from=one /out /one
        COPY --from=two /out /two
    """
    write(workspace.root, {"Dockerfile": text, "in": nonce, "out": "checked in"})
    for name in ("in", "out"):  # As release 5fcd5df handed them over.
        os.utime(workspace.root / name, (1.7e9, 1.7e9))
    assert workspace.read(workspace.build(), "/two") == "checked in"
    store = Store(workspace.settings.cache_dir)
    for key, record, _ in list(store.records("stage")):
        store.put("stage", key, {name: record[name] for name in ("image", "args", "run")})

    os.utime(workspace.root / "in")
    assert workspace.read(workspace.build(), "/two") == nonce
    assert workspace.ran == ["two"]
    workspace.build()
    assert workspace.built == []
