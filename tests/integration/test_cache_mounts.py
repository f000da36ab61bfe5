"""What one RUN leaves in a cache mount is there for a later one, or the first runs again."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from pinwheel.engine.client import stored_name
from support.building import plain_build
from support.engines import BUSYBOX
from support.files import write
from support.runs import Runner
from support.slow import full
from support.team import prune_build_cache

RANDOM = "cat /proc/sys/kernel/random/uuid"
# A known tool fails without its files. Of any other, a step may just find fewer.
READERS = {"/pnpm/store": "cp /pnpm/store/dep /out/", "/packages": "cp -r /packages/. /out/"}
WHOLE_LOG = b"0\n1\n2\n3\n4\n5\n6\n7\n"
SHAPES = {
    "one stage": "",
    "a child": "FROM fetch AS install",
    "a grandchild": "FROM fetch AS middle\nRUN true\nFROM middle AS install",
}


def dockerfile(base, nonce, target, shape):
    mount = f"--mount=type=cache,id={nonce},target={target}"
    return f"""
FROM {base} AS fetch
RUN {mount} echo {nonce} > {target}/dep; mkdir /out; {RANDOM} > /out/download
{SHAPES[shape]}
COPY source /out/
RUN {mount} {READERS[target]}
FROM scratch
COPY --from={"install" if SHAPES[shape] else "fetch"} /out /
"""


@pytest.mark.parametrize("target", READERS)
@pytest.mark.parametrize(
    ("shape", "pruned"),
    [
        ("one stage", "--filter=type=exec.cachemount"),
        ("a child", "--all"),
        pytest.param("a child", "--filter=type=exec.cachemount", marks=full),
        pytest.param("a grandchild", "--all", marks=full),
        pytest.param("one stage", "--all", marks=full),
    ],
)
def test_after_a_prune(team_machine, whole_team, nonce, target, shape, pruned):
    text = dockerfile(whole_team.busybox, nonce, target, shape)
    write(team_machine.folder, {"Dockerfile": text, "source": "1"})
    first = team_machine.files_by_pinwheel()
    prune_build_cache(whole_team.one, pruned)
    write(team_machine.folder, {"source": "2"})
    second = team_machine.files_by_pinwheel()
    assert (second["dep"], second["source"]) == (f"{nonce}\n".encode(), b"2")
    if shape != "one stage":  # The stage ran again for its mount alone, and was not refreshed.
        assert second["download"] == first["download"]
    write(team_machine.folder, {"source": "3"})
    assert team_machine.files_by_pinwheel()["dep"] == second["dep"]
    assert "Filling" not in team_machine.said[-1]


def test_a_step_that_fails_for_its_own_reason_runs_nothing_again(team_machine, whole_team, nonce):
    text = dockerfile(whole_team.busybox, nonce, "/pnpm/store", "a child")
    write(team_machine.folder, {"Dockerfile": text.replace("cp ", "exit 3; "), "source": "1"})
    said = team_machine.pinwheel("build", ".", status=1).stderr
    assert "exited with status 3" in said and "Filling" not in said


@pytest.mark.parametrize("target", READERS)
def test_on_a_builder_that_never_ran_the_first_stage(team, store, tmp_path, nonce, target):
    files = {"Dockerfile": dockerfile(team.busybox, nonce, target, "a child"), "source": "1"}
    runner, other = Runner(tmp_path, team.one, files, **store), {team.privates[1].host: 1}
    assert runner.run("fetch").built == ["fetch"]
    outcome = runner.run(builders=other)
    assert (outcome.error, outcome.warnings) == ("", [])
    assert "/out/download" in team.two.run("system", "df", "--verbose", "--format=json")
    image = stored_name(runner.run(local=True).digest)
    found = plain_build(team.one, write(tmp_path / "export", {"Dockerfile": f"FROM {image}"}))
    assert found["dep"][-1] == f"{nonce}\n".encode()


def writes_a_log_in(mount):
    """BuildKit gives a RUN a new, empty mount while it measures the old one. This one is large."""
    text = f"FROM {BUSYBOX} AS fill\nRUN {mount} cd /build; seq 150000 | xargs touch\n"
    text += "FROM fill AS install\n"
    text += "".join(f"RUN {mount} echo {n} >> /build/log\nRUN true\n" for n in range(8))
    return (
        f"{text}RUN {mount} cp /build/log /log\nFROM scratch AS log\nCOPY --from=install /log /\n"
    )


@pytest.mark.parametrize("mount_of_others", ["shared", pytest.param("own", marks=full)])
@pytest.mark.parametrize("runs", ["one", "two"])
def test_a_mount_keeps_its_files_while_other_stages_check_theirs(
    machine, nonce, mount_of_others, runs
):
    mount = f"--mount=type=cache,id={nonce}-shared,target=/build"
    text = writes_a_log_in(mount)
    text += "FROM fill AS other0\n"
    for n in range(1, 6):
        text += f"FROM other{n - 1} AS other{n}\n"
        text += f"RUN {mount.replace('shared', mount_of_others)} touch /{n}\n"
    write(machine.folder, {"Dockerfile": f"{text}FROM log\nCOPY --from=other5 /5 /"})
    machine.built("--target=fill")
    if runs == "one":
        files = machine.files_by_pinwheel("--jobs=2")
    else:
        with ThreadPoolExecutor() as pool:
            argv = (sys.executable, "-m", "pinwheel", "build", "--target=other5", ".")
            other = pool.submit(machine.run, *argv)
            files = machine.files_by_pinwheel("--target=log")
            other.result()
    assert files["log"] == WHOLE_LOG


@full
def test_a_mount_keeps_its_files_while_the_store_is_pruned(engine, tmp_path, nonce):
    text = writes_a_log_in(f"--mount=type=cache,id={nonce},target=/build")
    runner = Runner(tmp_path, engine, {"Dockerfile": text})
    with ThreadPoolExecutor() as pool:
        building = pool.submit(runner.run, local=True)
        while not wait([building], 0.2).done:
            runner.tidy(size=10**12)
    image = stored_name(building.result().digest)
    found = plain_build(engine, write(tmp_path / "export", {"Dockerfile": f"FROM {image}"}))
    assert found["log"][-1] == WHOLE_LOG


def test_a_mount_is_found_again_whatever_its_id(machine, nonce):
    ids = ["a.+[b(", '"a b"', "é", "$TARGETARCH", "${UNSET:-x}/y", "$PATH-z", "\\'q\\'", "\\$5"]
    text = f"FROM {BUSYBOX} AS build\nARG TARGETARCH\nCOPY source /\nRUN "
    text += "".join(f"--mount=type=cache,target=/m/{n},id={one} " for n, one in enumerate(ids))
    text += f": {nonce}; for m in /m/*; do cat /source >> $m/log; done; cp -r /m /out\n"
    text += "FROM scratch\nCOPY --from=build /out /"
    for source in "12":
        write(machine.folder, {"Dockerfile": text, "source": source})
        files = machine.files_by_pinwheel()
    assert files == {f"{n}/log": b"12" for n in range(len(ids))}
