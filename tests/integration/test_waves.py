"""Components from one stream, and images by a manifest edit, held against `docker build`."""

import re
import shutil
import time

import pytest

from pinwheel.cache.local import Store
from pinwheel.cache.shared import SharedStore
from pinwheel.engine import transfers
from pinwheel.engine.render import SMALL_FOLDER
from support.drivers import ON_DRIVER
from support.engines import BUSYBOX, ON_CLASSIC, PYTHON, needs_waves
from support.files import replace, write
from support.layers import EVERY_KIND_OF_FILE, layers_of
from support.runs import EPOCH
from support.slow import full, full_only
from support.team import empty, prune_build_cache

WITH_EPOCH = f"--build-arg=SOURCE_DATE_EPOCH={EPOCH}"
RANDOM = "cat /proc/sys/kernel/random/uuid"


def component(name, run):
    return f"""
FROM {BUSYBOX} AS {name}-build
RUN --network=none {run}
FROM scratch AS {name}
COPY --from={name}-build /out/ /
"""


@pytest.mark.parametrize("epoch", [None, int(EPOCH)])
def test_a_linked_image_has_dockers_layers_configuration_and_history(
    machine, monkeypatch, nonce, epoch
):
    monkeypatch.setattr("pinwheel.graph.waves.QUICK_SECONDS", 600)  # Also on a busy machine.
    text = "".join(
        f"""
FROM {PYTHON} AS {name}-build
RUN --network=none --mount=source=make.py,target=/make.py python3 /make.py {name} {nonce}
FROM scratch AS {name}
COPY --from={name}-build /out/ /
"""
        for name in ("one", "two")
    )
    text += f"""
FROM two AS alias
FROM {BUSYBOX}
WORKDIR /app
COPY --link --from=one / /
ARG WORD=word
ENV A=$WORD PATH=/one:$PATH
COPY --link --from=alias / /
LABEL a=b
CMD ["cat", "/two/near"]
"""
    write(machine.folder, {"Dockerfile": text, "make.py": EVERY_KIND_OF_FILE})
    ours, dockers, flags = (
        f"localhost/ours:{nonce}",
        f"localhost/dockers:{nonce}",
        [WITH_EPOCH] * bool(epoch),
    )
    machine.built(*flags)
    # Now that both are known to be quick, they are built in one call.
    write(
        machine.folder,
        {
            "make.py": EVERY_KIND_OF_FILE
            + "open('more', 'w')\nos.utime('more', (9, 9)); os.utime('.', (9, 9))"
        },
    )
    machine.built(f"--tag={ours}", *flags)
    assert ON_CLASSIC or ON_DRIVER or "Building one, two " in machine.said[-1]
    machine.docker("build", "--provenance=false", "--network=host", f"--tag={dockers}", *flags, ".")
    (config, layers), (expected_config, expected) = (
        layers_of(machine, name) for name in (ours, dockers)
    )
    for layer in expected if epoch else ():
        layer.update({name: (*e[:7], min(e[7], epoch), *e[8:]) for name, e in layer.items()})
    assert layers[-2:] == expected[-2:] and len(layers) == len(expected)
    assert config["config"] == expected_config["config"]
    for entry in (
        config["history"] if ON_CLASSIC or ON_DRIVER else ()
    ):  # There, BuildKit links them.
        entry["created_by"] = entry["created_by"].replace("/.pinwheel-nothing* ", "")
    assert [(one["created_by"], one.get("empty_layer")) for one in config["history"]] == [
        (one["created_by"], one.get("empty_layer")) for one in expected_config["history"]
    ]
    assert machine.docker("run", "--rm", "--pull=never", "--network=none", ours).stdout == "sma"


@needs_waves
@pytest.mark.parametrize("compression", ["zstd", pytest.param("gzip", marks=full)])
def test_the_first_layers_are_unpacked_while_the_last_component_is_built(
    machine, engine, nonce, compression
):
    text = component("first", f"--mount=target=/in mkdir /out; cp /in/word /out/{nonce}")
    text += f"""
FROM {BUSYBOX} AS last-build
RUN --mount=from=first,target=/in sleep 1; mkdir /out; cat /in/* > /out/last
FROM scratch AS last
COPY --from=last-build /out/ /
FROM {BUSYBOX}
COPY --link --from=first / /
COPY --link --from=last / /
"""
    flags = (f"--tag=localhost/linked:{nonce}", f"--compression={compression}")
    for word in "12":  # By the second time, nothing else has to be prepared.
        write(machine.folder, {"Dockerfile": text, "word": word})
        machine.built(*flags)
    noted = (name for name, _, _ in Store(machine.cache).records("image"))
    in_engine = engine.stored(name for name in noted if name.startswith("sha256:")).values()
    first_layers = engine.image(f"localhost/linked:{nonce}").layers[:-1]
    assert first_layers in [image.layers for image in in_engine]
    assert machine.files_by_pinwheel(*flags) == machine.files_by_docker()


@needs_waves
def test_a_component_is_the_same_alone_and_in_a_wave(machine, tmp_path, nonce):
    script = "--mount=source=word,target=/word mkdir -p /out/{0}; cp /word /out/{0}/" + "n" * 95
    text = component("a", script.format("a")) + component("b", script.format("b"))
    text += f"FROM {BUSYBOX}\nCOPY --link --from=a / /\nCOPY --link --from=b / /"
    write(machine.folder, {"Dockerfile": text, "word": "first"})
    machine.built(WITH_EPOCH)
    write(machine.folder, {"word": nonce})
    together = machine.pinwheel("build", WITH_EPOCH, ".")
    machine.env["PINWHEEL_CACHE"] = str(tmp_path / "another")
    alone = machine.pinwheel("build", WITH_EPOCH, ".")
    assert ("Building a, b" in together.stderr, "Building a, b" in alone.stderr) == (True, False)
    assert together.stdout == alone.stdout


def chain(nonce):
    """A release with kernels and other files, the kernels' sources alone, and their compile."""
    release = f"--mount=source=src,target=/src : {nonce}; cp -r /src /out"
    compile_kernels = (
        f"--mount=from=tree,target=/in mkdir /out; (cat /in/kernel; {RANDOM}) > /out/compiled"
    )
    return f"""
{component("release", release)}
FROM scratch AS tree
COPY --from=release /kernel /
{component("kernels", compile_kernels)}
FROM {BUSYBOX} AS app
COPY --link --from=release / /
COPY --link --from=kernels / /
"""


@pytest.fixture
def own_machine(whole_team, team_machine, nonce):
    """With the chain."""
    text = chain(nonce).replace(BUSYBOX, whole_team.busybox)
    write(team_machine.folder, {"Dockerfile": text, "src/kernel": "k", "src/other": "1"})
    return team_machine


@needs_waves
def test_a_stored_result_stands_though_its_wave_has_made_another(own_machine, whole_team):
    first = own_machine.files_by_pinwheel(WITH_EPOCH)
    prune_build_cache(whole_team.one)
    write(own_machine.folder, {"src/other": "2"})
    assert own_machine.built(WITH_EPOCH) == ["app", "release", "tree"]
    assert "Building release, tree, kernels " in own_machine.said[-1]
    assert own_machine.files_by_pinwheel(WITH_EPOCH) == {**first, "other": b"2"}


@pytest.mark.parametrize("is_large", [False, True])
@needs_waves
def test_a_components_first_step_is_new_to_buildkit(machine, nonce, is_large, monkeypatch):
    """Or BuildKit could take a later step from its cache, though that read another run's files."""
    monkeypatch.setattr("pinwheel.execute.components._LARGE_PART_OF_TOOLCHAIN", 1 - is_large)
    text = component("a", f"mkdir /out; echo {nonce} > /out/a")
    write(machine.folder, {"Dockerfile": f"{text}FROM {BUSYBOX}\nCOPY --link --from=a / /"})
    for _ in range(3):
        machine.built(WITH_EPOCH)
        shutil.rmtree(machine.cache / "store/v1/stage")
    (log,) = (file.read_text() for file in machine.cache.glob("logs/*/a.log"))
    run, copy = (re.search(rf"#\d+(?= \[.*\] {step})", log)[0] for step in ("RUN", r"COPY .*\*"))
    assert (f"{run} CACHED" in log, f"{copy} CACHED" in log) == (True, False)


@pytest.mark.parametrize("in_wave", [True, *full_only(False)])
@needs_waves
def test_a_pull_is_on_the_critical_path_and_in_no_stages_time(
    own_machine, whole_team, monkeypatch, in_wave
):
    """Or a quick stage would count as slow, for this machine's waves and in the team's estimates."""
    monkeypatch.setattr("pinwheel.graph.waves.QUICK_SECONDS", 600)  # Also on a busy machine.
    if not in_wave:
        monkeypatch.setattr("pinwheel.graph.waves.group", lambda *_: [])
    store = whole_team.new_store()["shared_store"]
    flags = (WITH_EPOCH, f"--shared-store={store}", "--shared-store-write")
    own_machine.built(*flags)
    empty(whole_team.one)
    clock, pull, hours = time.monotonic, transfers.pull, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600 * len(hours))
    monkeypatch.setattr(transfers, "pull", lambda *args: hours.append(pull(*args)))
    write(own_machine.folder, {"src/kernel": "2"})
    built = own_machine.built(*flags)
    assert ("Building release, tree" in own_machine.said[-1]) == in_wave
    assert re.search(r"Critical path, 1 h.*: pull of .* \(1 h.*\) -> release", own_machine.said[-1])
    for stage in built:
        assert SharedStore(store).get("time", f"Dockerfile {stage}")["seconds"] < 3600


def test_a_slow_stage_is_keyed_before_it_runs(own_machine, whole_team, monkeypatch):
    own_machine.built(WITH_EPOCH)
    monkeypatch.setattr("pinwheel.graph.waves.QUICK_SECONDS", 0)
    prune_build_cache(whole_team.one)
    (log,) = own_machine.cache.glob("logs/*/kernels.log")
    log.unlink()
    write(own_machine.folder, {"src/other": "2"})
    assert own_machine.built(WITH_EPOCH) == ["app", "release", "tree"]
    assert not log.exists()


def test_a_failure_in_a_wave_names_its_line_and_loses_no_other_stage(machine, nonce):
    text = chain(nonce)
    write(machine.folder, {"Dockerfile": text.replace("mkdir /out;", "exit 3;"), "src/kernel": "k"})
    said = machine.pinwheel("build", WITH_EPOCH, ".", status=1).stderr
    line = next(
        n
        for n, one in enumerate((machine.folder / "Dockerfile").read_text().splitlines(), 1)
        if "exit 3" in one
    )
    assert (
        f"Dockerfile:{line}: stage kernels-build failed: the command exited with status 3" in said
    )
    replace(machine.folder / "Dockerfile", "exit 3;", "mkdir /out;")
    assert machine.built(WITH_EPOCH) == ["app", "kernels"]


@pytest.mark.parametrize("harm", ["flipped", pytest.param("cut", marks=full), "removed"])
@needs_waves
def test_a_damaged_layer_in_the_store_reaches_no_image(own_machine, whole_team, harm):
    own_machine.built(WITH_EPOCH)
    images = own_machine.docker("images", "--quiet", "localhost/pinwheel").stdout.split()
    own_machine.docker("rmi", "--force", *set(images))
    prune_build_cache(whole_team.one)
    blobs = Store(own_machine.cache).blobs.folder.iterdir()
    for file in (file for file in blobs if not file.read_bytes().startswith(b"{")):
        data = file.read_bytes()
        file.write_bytes(data[:-1] if harm == "cut" else data[:-9] + bytes(9))
        if harm == "removed":
            file.unlink()
    files = own_machine.files_by_pinwheel(WITH_EPOCH)
    assert (files["kernel"], files["other"], files["compiled"][:1]) == (b"k", b"1", b"k")


def test_a_file_with_the_name_of_a_whiteout_is_as_under_docker(machine, nonce):
    text = component("a", f"mkdir /out; echo {nonce} | tee /out/kept > /out/.wh.kept")
    text += f"FROM {BUSYBOX} AS b\nRUN --network=none --mount=from=a,target=/m ls -A /m > /seen\n"
    write(machine.folder, {"Dockerfile": text + "FROM scratch\nCOPY --from=b /seen /"})
    assert machine.files_by_pinwheel(WITH_EPOCH) == machine.files_by_docker(WITH_EPOCH)


def test_a_workdir_after_a_link_is_as_under_docker(machine, nonce):
    text = component("a", f"mkdir -p /out/real; ln -s real /out/app; echo {nonce} > /out/real/f")
    text += f"FROM {BUSYBOX}\nCOPY --link --from=a / /\nWORKDIR /app/below"
    write(machine.folder, {"Dockerfile": text})
    image = f"localhost/workdir:{nonce}"
    machine.built(f"--tag={image}")
    run = ("run", "--rm", "--pull=never", "--network=none", image, "ls", "/real")
    assert machine.docker(*run).stdout.split() == ["below", "f"]


@pytest.mark.parametrize(
    "copy", ["/out/ /", "/file /in/", *full_only("/out /opt/x", "/link/ /", "/out/one /in/")]
)
@needs_waves
def test_a_component_is_the_same_whether_or_not_it_is_large(machine, nonce, copy, monkeypatch):
    """Its last size decides only how BuildKit is asked to copy it."""
    text = f"""
FROM {PYTHON} AS build
RUN --network=none --mount=source=make.py,target=/make.py \\
    python3 /make.py one {nonce} && ln -s out /link && echo f > /file
FROM scratch AS files
COPY --from=build {copy}
FROM {BUSYBOX}
COPY --link --from=files / /
"""
    write(machine.folder, {"Dockerfile": text, "make.py": EVERY_KIND_OF_FILE})
    first = machine.pinwheel("build", WITH_EPOCH, ".").stdout
    (log,) = machine.cache.glob("logs/*/files.log")
    assert SMALL_FOLDER in log.read_text()
    monkeypatch.setattr("pinwheel.execute.components._LARGE_PART_OF_TOOLCHAIN", 0)
    assert machine.pinwheel("build", WITH_EPOCH, "--no-cache", ".").stdout == first
    assert SMALL_FOLDER not in log.read_text()
