"""A stage of which only what others copy is stored, held against `docker build`."""

import json

import pytest

from support.crane import crane
from support.drivers import ON_DRIVER, own_builder_only
from support.engines import containerd_only
from support.files import replace, write
from support.layers import EVERY_KIND_OF_FILE, layers_of
from support.machine import Machine
from support.slow import full
from support.team import empty, prune_build_cache

RANDOM = "cat /proc/sys/kernel/random/uuid"
JUNK_BYTES = 3_000_000
JUNK = f"head -c {JUNK_BYTES} /dev/urandom > /junk"
MORE_FILES = """
os.symlink("/out/all", "/to-folder")
os.symlink("/out/all/owned", "/to-file")
os.symlink("out/all", "/through")
for name in ("files/a.so", "files/b.so", "files/c.txt", "folders/a.so/inner", "nested/a.so/b.so/c"):
    os.makedirs(os.path.dirname(f"/{name}"), exist_ok=True)
    open(f"/{name}", "w").write(name)
os.link("/files/a.so", "/files/linked.so")
os.symlink("/out/all/setuid", "/files/far.so")
os.makedirs("/hollow/a.so")
"""
# What one stage copies of a builder, and whether a part of that builder can stand for it.
COPIES = {
    "--chown=7 /out/all /all": True,
    "/to-folder /to-file /through/setuid /out/all/empty /usr/bin/env /links/": True,
    "--link /files/*.so /matched/": True,
    "/folders/*.so /flat/": False,
    "/nested/*.so /flat/": False,
    "/hollow/*.so /hollow/": False,
    "/files/*.none /none/": False,
}


def without_times(layers):
    return [{name: (*entry[:7], *entry[8:]) for name, entry in layer.items()} for layer in layers]


def stored_bytes(team, store):
    repository = team.repository(store)
    manifests = map(repository.manifest, repository.tags())
    return sum({one["digest"]: one["size"] for m in manifests for one in m.blobs}.values())


def runner_of(team, machine, tmp_path):
    """An empty one, with the same checkout."""
    empty(team.two)
    runner = Machine(machine.folder, {}, tmp_path / "runner")
    runner.env = {**machine.env, **dict(team.two.overrides), "PINWHEEL_CACHE": str(runner.cache)}
    return runner


@pytest.mark.parametrize("network", ["", pytest.param("--network=none", marks=full)])
def test_each_kind_of_copy_gives_dockers_layer(whole_team, team_machine, nonce, network):
    machine, text = team_machine, ""
    run = f"RUN {network} --mount=source=make.py,target=/make.py python3 /make.py all {nonce}"
    for number in range(len(COPIES)):
        text += f"FROM {whole_team.python} AS builder-{number}\n{run}\nLABEL n={number}\n"
    text += f"FROM {whole_team.busybox}\n"
    text += "".join(f"COPY --from=builder-{n} {copy}\n" for n, copy in enumerate(COPIES))
    write(machine.folder, {"Dockerfile": text, "make.py": EVERY_KIND_OF_FILE + MORE_FILES})
    by_docker = ("build", "--provenance=false", "--network=host", "--tag=localhost/dockers", ".")
    machine.run(*whole_team.one.buildx, *by_docker)
    expected = layers_of(machine, "localhost/dockers")[1]
    machine.built()
    # Now the files can come only from what was stored.
    prune_build_cache(whole_team.one)
    write(machine.folder, {"Dockerfile": f"{text}ENV A=1"})
    assert machine.built("--tag=localhost/ours") == [f"stage-{len(COPIES)}"]
    found = layers_of(machine, "localhost/ours")[1]
    assert without_times(found) == without_times(expected)
    assert found[1]["all/dated"] == expected[1]["all/dated"]
    for number, is_partial in enumerate(COPIES.values()):
        if is_partial or number == len(COPIES) - 1:
            assert len(machine.built(f"--target=builder-{number}")) == (
                is_partial and not ON_DRIVER
            )


@own_builder_only("makes no partial image")
def test_the_team_gets_only_what_is_copied_and_knows_the_builders_packages(
    whole_team, team_machine, tmp_path, nonce
):
    machine, store = team_machine, whole_team.new_store()
    package = (
        r"mkdir /tool.egg-info /out; printf 'Name: tool\nVersion: 1.2' > /tool.egg-info/PKG-INFO"
    )
    text = f"""
FROM {whole_team.busybox} AS builder
RUN {JUNK}; {package}; {RANDOM} > /out/run; echo {nonce}
FROM {whole_team.busybox} AS app
COPY --from=builder /out /opt
"""
    write(machine.folder, {"Dockerfile": text})
    flags = [f"--shared-store={store['shared_store']}", "--shared-store-write"]
    first = machine.files_by_pinwheel(*flags)["opt/run"]
    assert stored_bytes(whole_team, store) < JUNK_BYTES

    runner, image = runner_of(whole_team, machine, tmp_path), f"{whole_team.registry.host}/{nonce}"
    write(machine.folder, {"Dockerfile": f"{text}ENV A=1"})
    assert runner.built(*flags, "--push", "--provenance=true", f"--tag={image}:1") == ["app"]
    assert runner.files_by_pinwheel(*flags)["opt/run"] == first
    tags = crane("ls", image, env=machine.env).decode().split()
    documents = b"".join(documents_in(image, tag, machine.env) for tag in tags if tag != "1")
    assert b"pkg:pypi/tool@1.2" in documents


SEE_ALL = """
import os
paths = sorted(os.path.join(top, name) for top, folders, files in os.walk(b"/got") for name in folders + files)
for path, status in zip(paths, map(os.lstat, paths)):
    names = sorted(os.listxattr(path, follow_symlinks=False))
    print(path, status.st_mode, status.st_nlink, status.st_uid, int(status.st_mtime), [(n, os.getxattr(path, n)) for n in names])
"""


@own_builder_only("makes no partial image")
@containerd_only("takes no layer that Pinwheel writes")
def test_a_later_run_sees_attributes_after_a_prune_and_on_another_machine(
    whole_team, team_machine, tmp_path, nonce
):
    machine, store = team_machine, whole_team.new_store()
    text = f"""
FROM {whole_team.python} AS builder
RUN --mount=source=make.py,target=/make.py python3 /make.py all {nonce}
FROM {whole_team.python} AS app
COPY --from=builder /out /got
ARG ROUND
RUN --mount=source=see.py,target=/see.py python3 /see.py > /seen
FROM scratch
COPY --from=app /seen /
"""
    on_folder = 'os.setxattr("empty", "user.of-folder", b"1")'
    scripts = {"make.py": EVERY_KIND_OF_FILE + on_folder, "see.py": SEE_ALL}
    write(machine.folder, {"Dockerfile": text, **scripts})
    flags = [f"--shared-store={store['shared_store']}", "--shared-store-write"]
    machine.run(*whole_team.one.buildx, "build", "--network=host", f"--output={tmp_path}/out", ".")
    dockers = {"seen": (tmp_path / "out/seen").read_bytes()}
    assert b"user.note" in dockers["seen"] and b"user.of-folder" in dockers["seen"]
    assert machine.files_by_pinwheel(*flags) == dockers
    prune_build_cache(whole_team.one)
    for number, one in enumerate((machine, runner_of(whole_team, machine, tmp_path))):
        assert "builder" not in one.built(*flags, f"--build-arg=ROUND={number}")
        assert one.files_by_pinwheel(*flags, f"--build-arg=ROUND={number}") == dockers


def documents_in(repository, reference, env):
    separator = "@" if reference.startswith("sha256:") else ":"
    manifest = json.loads(crane("manifest", f"{repository}{separator}{reference}", env=env))
    found = [documents_in(repository, one["digest"], env) for one in manifest.get("manifests", ())]
    layers = (one for one in manifest.get("layers", ()) if "json" in one["mediaType"])
    found += [crane("blob", f"{repository}@{one['digest']}", env=env) for one in layers]
    return b"".join(found)


def two_runs_apart(base, nonce):
    return f"""
FROM {base} AS builder
RUN mkdir /out; {RANDOM} | tee /out/run > /other; echo {nonce}
FROM {base} AS app
COPY --from=builder /out /opt
"""


@own_builder_only("makes no partial image")
def test_a_stage_that_is_wanted_for_more_is_still_one_run(whole_team, team_machine, nonce):
    machine, text = team_machine, two_runs_apart(whole_team.busybox, nonce)
    write(machine.folder, {"Dockerfile": text})
    first = machine.files_by_pinwheel()["opt/run"]
    prune_build_cache(whole_team.one)
    write(machine.folder, {"Dockerfile": f"{text}COPY --from=builder /other /"})
    files = machine.files_by_pinwheel()
    assert files["opt/run"] == files["other"] != first
    assert machine.built("--target=builder") == []
    write(machine.folder, {"Dockerfile": text})
    assert machine.files_by_pinwheel()["opt/run"] == files["other"]


@pytest.mark.parametrize("target", ["app", "builder"])
def test_a_refresh_by_either_target_reaches_both(whole_team, team_machine, nonce, target):
    machine = team_machine
    write(machine.folder, {"Dockerfile": two_runs_apart(whole_team.busybox, nonce)})
    first = machine.files_by_pinwheel()["opt/run"]
    assert machine.files_by_pinwheel("--target=builder")["other"] == first
    machine.built("--refresh=builder", f"--target={target}")
    second = machine.files_by_pinwheel()["opt/run"]
    assert machine.files_by_pinwheel("--target=builder")["other"] == second != first


def test_a_missing_path_is_reported_at_its_copy(whole_team, team_machine, nonce):
    machine = team_machine
    write(machine.folder, {"Dockerfile": two_runs_apart(whole_team.busybox, nonce).lstrip()})
    replace(machine.folder / "Dockerfile", "/out /opt", "/missing /opt")
    said = machine.pinwheel("build", "--no-cache", ".", status=1).stderr
    assert "Dockerfile:4: stage app failed" in said
    assert "/missing" in said
    replace(machine.folder / "Dockerfile", "/missing", "/out")
    assert machine.built() == ["app"]


@own_builder_only("makes no partial image")
def test_a_builder_and_its_consumer_are_released_together(whole_team, team_machine, nonce):
    machine, image = team_machine, f"{whole_team.registry.host}/{nonce}"
    write(machine.folder, {"Dockerfile": two_runs_apart(whole_team.busybox, nonce)})
    machine.built()
    both = ("--target=builder", "--target=app", f"--tag={image}:{{stage}}")
    assert machine.built(*both, "--push", "--provenance=true") == ["builder"]
    builder = machine.docker("run", "--rm", "--network=none", f"{image}:builder", "cat", "/other")
    assert builder.stdout.encode() == machine.files_by_pinwheel()["opt/run"]
