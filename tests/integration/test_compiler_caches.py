"""ccache's entries on their way between two engines, through a registry."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.building import plain_build
from support.cli import attempt
from support.engines import as_users_docker, compiler_image
from support.files import ROOT, commit, write
from support.slow import full
from support.team import empty

SOURCES = ("a.c", "b.c", "c.c", "d.c")
DOCKERFILE = """
    FROM {base} AS build
    COPY *.c /src/
    USER 1234
    WORKDIR /tmp
    RUN {network} --mount=type=cache,id=ccache,target=/ccache,uid=1234 <<EOF
    set -e
    export CCACHE_DIR=/ccache CCACHE_STATSLOG=/tmp/log
    for file in /src/*.c; do ccache gcc -O2 -c $file; done
    echo COMPILED $(grep -cx cache_miss /tmp/log)
    EOF
    FROM scratch AS objects
    COPY --from=build /tmp/*.o /
"""


class Machine:
    def __init__(self, home, engine, team, store, files):
        self.home, self.engine, self.store = home, engine, store
        self.root = write(home / "repo", files)
        team.registry.log_in(self.config(engine))

    def config(self, engine):
        self.env = {**os.environ, **as_users_docker(engine, self.home / "docker")}
        self.env.update(
            PYTHONPATH=os.pathsep.join(sys.path), PINWHEEL_CACHE=str(self.home / "cache")
        )
        return self.home / "docker"

    def pinwheel(self, *args, status=0):
        argv = [sys.executable, "-m", "pinwheel", *args]
        done = subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        self.said = done.stderr
        return done.stdout

    def build(self, *flags, edits=(), status=0):
        """How many files gcc has compiled, by ccache's own count."""
        write(self.root, dict(edits))
        flags += (f"--shared-store={self.store}", "--compiler-cache=ccache", "--quiet")
        self.image = self.pinwheel("build", ".", *flags, status=status).strip()
        (log,) = self.home.glob("cache/logs/*/objects.log")
        return [int(number) for number in re.findall(r" COMPILED (\d+)", log.read_text())]

    def assert_as_docker(self):
        own = write(self.home / "from", {"Dockerfile": f"FROM localhost/pinwheel:{self.image[7:]}"})
        assert plain_build(self.engine, own) == plain_build(self.engine, self.root, "--no-cache")

    def forget_compiles(self):
        self.engine.run("builder", "prune", "--all", "--force")


@pytest.fixture(scope="module")
def base(whole_team, engine, tmp_path_factory):
    empty(whole_team.one)
    empty(whole_team.two)
    return whole_team.add_base(engine, compiler_image(engine, tmp_path_factory.mktemp("gcc")))


@pytest.fixture
def machines(whole_team, base, tmp_path, nonce):
    """A writer and a reader of one store. Both engines keep the base, and nothing else counts."""
    files = {name: function(name, nonce) for name in SOURCES}
    files["Dockerfile"] = DOCKERFILE.format(base=base, network="--network=none")
    store = whole_team.new_store()["shared_store"]
    both = [
        Machine(tmp_path / name, getattr(whole_team, name), whole_team, store, files)
        for name in ("one", "two")
    ]
    for machine in both:
        machine.forget_compiles()
    return both


def function(name, text):
    return f'const char *{name[0]}(void) {{ return "{text}"; }}\n'


def edit(name, text):
    return {name: function(name, text)}


def packs(team, store):
    """The sizes and files of the blobs that hold entries, the oldest first."""
    repository = team.repository({"shared_store": store})
    (tag,) = (tag for tag in repository.tags() if "compiler_cache" in tag)
    blobs = [one for one in repository.manifest(tag).blobs if one["mediaType"].endswith("x-tar")]
    folder = team.registry.folder / "data/docker/registry/v2/blobs/sha256"
    return [folder / one["digest"][7:9] / one["digest"][7:] / "data" for one in blobs]


def entries_in(pack):
    names = subprocess.check_output(["tar", "--list", "--file", pack], text=True).split()
    return [name for name in names if not name.endswith("/") and not name.startswith(".pinwheel")]


@full
def test_an_empty_runner_compiles_only_the_edit_and_only_that_moves(machines, whole_team):
    writer, reader = machines
    assert writer.build("--shared-store-write") == [4]
    whole_team.registry.requests()
    assert reader.build(edits=edit("a.c", "theirs")) == [1]
    assert {method for method, *_ in whole_team.registry.requests()} <= {"GET", "HEAD"}
    reader.assert_as_docker()

    assert writer.build("--shared-store-write", edits=edit("b.c", "ours")) == [1]
    first, second = packs(whole_team, writer.store)
    assert (len(entries_in(first)), len(entries_in(second))) == (8, 2)
    whole_team.registry.requests()
    assert reader.build(edits=edit("b.c", "ours")) == [0]
    pulled = [path for method, path, *_ in whole_team.registry.requests() if method == "GET"]
    assert [any(one.parent.name in path for path in pulled) for one in (first, second)] == [0, 1]


@full
@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_pruned_mount_is_filled_again(machines, is_made_again):
    writer, reader = machines
    writer.build("--shared-store-write")
    assert reader.build(edits=edit("a.c", "first")) == [1]
    assert reader.build(edits=edit("a.c", "second")) == [1]
    reader.forget_compiles()
    if is_made_again:  # By a build that has no shared store, and other sources.
        write(reader.root, {name: function(name, "alone") for name in SOURCES})
        reader.pinwheel("build", ".", "--compiler-cache=ccache")
    own = {name: (writer.root / name).read_text() for name in SOURCES}
    assert reader.build(edits={**own, **edit("a.c", "third")}) == [1]


@full
def test_a_damaged_cache_costs_time_and_a_writer_mends_it(machines, whole_team):
    writer, other = machines
    writer.build("--shared-store-write")
    (pack,) = packs(whole_team, writer.store)
    pack.write_bytes(pack.read_bytes()[::-1])
    assert other.build("--shared-store-write", edits=edit("a.c", "new")) == [4]
    assert "compiler cache of build is damaged" in other.said
    other.assert_as_docker()
    writer.forget_compiles()
    assert writer.build(edits=edit("a.c", "newer")) == [1]
    assert "damaged" not in writer.said


@full
def test_another_compiler_of_the_same_size_and_time_gets_no_old_entry(machines):
    """With the script of our own recipes, as a toolchain with fixed times would meet it."""
    writer, reader = machines
    wrapper = '#!/bin/sh\nexec /usr/bin/gcc "$@" -O{}\n'
    text = (writer.root / "Dockerfile").read_text()
    setup = (
        "COPY --chmod=755 gcc /usr/local/bin/\nRUN --network=none touch -d @1 /usr/local/bin/gcc"
    )
    text = text.replace("USER", f"COPY use-ccache.sh /\n{setup}\nUSER")
    text = text.replace("export CCACHE_DIR=/ccache", ". /use-ccache.sh; export")
    files = {
        "Dockerfile": text,
        "use-ccache.sh": (ROOT / "docker/scripts/use-ccache.sh").read_text(),
    }
    assert writer.build("--shared-store-write", edits={**files, "gcc": wrapper.format(2)}) == [4]
    assert reader.build(edits={**files, "gcc": wrapper.format(2), **edit("a.c", "new")}) == [1]
    assert reader.build(edits={"gcc": wrapper.format(0)}) == [4]
    reader.assert_as_docker()


@full
def test_entries_that_were_damaged_before_they_were_saved_cost_only_time(machines, whole_team):
    writer, reader = machines
    writer.build()
    record = writer.engine.run("system", "df", "--verbose", "--format={{json .BuildCache}}")
    (name,) = re.findall(r"pinwheel-compiler-\w+", record)
    spoil = "for f in $(find /c/? -type f -size +100c); do truncate -s -9 $f; done"
    base = re.search(r"FROM (\S+)", (writer.root / "Dockerfile").read_text())[1]
    text = f"FROM {base}\nRUN --mount=type=cache,id={name},target=/c,uid=1234 {spoil}\nFROM scratch\nCOPY --from=0 /etc/passwd /"
    plain_build(writer.engine, write(writer.home / "spoil", {"Dockerfile": text}))
    assert writer.build("--shared-store-write", edits=edit("a.c", "new")) == [4]
    writer.assert_as_docker()
    reader.build(edits=edit("a.c", "newer"))
    reader.assert_as_docker()


@full
def test_what_was_compiled_before_a_failure_is_saved(machines):
    writer, reader = machines
    writer.build("--shared-store-write", edits={"d.c": "wrong"}, status=1)
    assert reader.build() == [1]


@full
def test_the_oldest_entries_leave_at_the_limit_and_come_back_when_used(machines, whole_team):
    writer, reader = machines
    flags = ("--shared-store-write", "--compiler-cache-size=50kB")
    writer.build(*flags)
    (first,) = packs(whole_team, writer.store)
    for number in range(6):
        writer.build(*flags, edits=edit("a.c", number))
        assert sum(pack.stat().st_size for pack in packs(whole_team, writer.store)) <= 50_000
    assert first not in packs(whole_team, writer.store)
    assert reader.build(edits=edit("a.c", "new"))[0] < 4


@full
def test_a_refresh_runs_the_step_again_and_keeps_the_cache(machines, base):
    writer, _ = machines
    assert writer.build(edits={"Dockerfile": DOCKERFILE.format(base=base, network="")}) == []
    (log,) = writer.home.glob("cache/logs/*/build.log")
    assert "COMPILED 4" in log.read_text()
    writer.build("--refresh=build")
    assert "COMPILED 0" in log.read_text()


def test_a_fresh_checkout_gets_times_and_sizes_from_the_store(machines, whole_team):
    writer, reader = machines
    writer.build("--shared-store-write")
    commit(reader.root, {"pants.toml": f'[pinwheel]\nshared_store = "{reader.store}"'})
    write(reader.root, edit("a.c", "new"))
    expected = json.loads(reader.pinwheel("impact", "Dockerfile", "--format=json"))["expected"]
    manifest = whole_team.repository({"shared_store": writer.store}).manifest(
        f"image-{writer.image[7:]}"
    )
    assert (expected["path"], expected["unknown"]) == (["objects"], 0)
    assert expected["pull_bytes"] == sum(blob["size"] for blob in manifest.blobs)
    assert expected["seconds"] > 0 < expected["disk_bytes"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cache", "did you mean ccache?"),
        ("objects", "Dockerfile:4: the compiler cache objects starts"),
    ],
)
def test_a_cache_that_cannot_travel_is_refused(tmp_path, name, message):
    text = """FROM scratch AS seed
FROM localhost/none
RUN --mount=type=cache,id=ccache,target=/a :
RUN --mount=type=cache,id=objects,from=seed,target=/b :
"""
    write(tmp_path, {"Dockerfile": text})
    done = attempt("build", tmp_path, f"--compiler-cache={name}")
    assert (done.status, message in done.stderr) == (2, True), done.stderr
